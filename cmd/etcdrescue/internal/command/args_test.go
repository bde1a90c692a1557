package command

import (
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
)

func testApp() *cli.App { return newApp(&globalOptions{}, "test") }

// leafCommands are the commands that help lists and that run, by the words that name them.
func leafCommands(parent string, commands []*cli.Command) map[string]*cli.Command {
	leaves := map[string]*cli.Command{}
	for _, command := range commands {
		name := strings.TrimSpace(parent + " " + command.Name)
		for name, leaf := range leafCommands(name, command.Subcommands) {
			leaves[name] = leaf
		}
		if len(command.Subcommands) == 0 && !command.Hidden {
			leaves[name] = command
		}
	}
	return leaves
}

func TestFlagsWorkAnywhere(t *testing.T) {
	for line, want := range map[string]string{
		"delete pod x --dry-run":                 "delete --dry-run -- pod x",
		"-n shop -y delete --snapshot a.db po/x": "--snapshot=a.db delete --namespace=shop --yes -- po/x",
		"get pods -ojson -nshop -l a=b":          "get --output=json --namespace=shop --selector=a=b -- pods",
		"snapshot -o json verify -":              "snapshot verify --output=json -- -",
		"delete pod help --reason=--yes":         "delete --reason=--yes -- pod help",
		"help audit show":                        "audit show --help",
		"delete pod x -h":                        "delete --help",
		"--version":                              "--version",

		"delete pod x --dryrun":           "unknown flag --dryrun",
		"delete pod x --reason --dry-run": "--reason needs a value",
		"delete pod x -n":                 "-n needs a value",
		"get pods --dry-run":              "get has no flag --dry-run",
		"delete pod x -- --dry-run":       "--dry-run comes after --, where it would be taken for a name",
		"snapshot":                        "snapshot needs one of: ",
		"remove pod x":                    `unknown command "remove"`,
	} {
		ordered, err := cmdline.Order(testApp(), strings.Fields(line))
		if got := strings.Join(ordered, " "); got != want && (err == nil || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%s\n got: %s %v\nwant: %s", line, got, err, want)
		}
	}
}

func TestYAMLIsAValueAndNoFlag(t *testing.T) {
	for _, patch := range []string{"---\ndata: {a: b}", "--- {data: {a: b}}", "- op: remove\n  path: /data/a"} {
		ordered, err := cmdline.Order(testApp(), []string{"edit", "cm/a", "--patch", patch, "--dry-run"})
		if want := []string{"edit", "--patch=" + patch, "--dry-run", "--", "cm/a"}; !slices.Equal(ordered, want) {
			t.Errorf("got %q, %v", ordered, err)
		}
	}
}

// Words are split before the command is known.
func TestAFlagTakesAValueInEveryCommandOrInNone(t *testing.T) {
	app := testApp()
	flags := app.Flags
	for _, command := range leafCommands("", app.Commands) {
		flags = append(flags, command.Flags...)
	}
	takesValue := map[string]bool{}
	for _, flag := range flags {
		_, isSwitch := flag.(*cli.BoolFlag)
		for _, name := range flag.Names() {
			if other, seen := takesValue[name]; seen && other == isSwitch {
				t.Errorf("-%s takes a value in some commands only", name)
			}
			takesValue[name] = !isSwitch
		}
	}
}

func TestEveryCommandThatReadsAClusterTakesItsPast(t *testing.T) {
	// These read no cluster, or only the members as they are now.
	others := []string{"node", "decode", "encode", "status", "snapshot verify", "snapshot restore", "snapshot salvage", "snapshot prune", "completion"}
	others = append(others, "snapshot list", "snapshot redact", "record")
	for name, command := range leafCommands("", testApp().Commands) {
		changesOnly := command.Category == cmdline.GroupChange && name != "restore"
		if changesOnly || strings.HasPrefix(name, "audit") || slices.Contains(others, name) {
			continue
		}
		for _, want := range []string{"from", "at", "revision"} {
			if !slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == want }) {
				t.Errorf("%s lacks --%s", name, want)
			}
		}
	}
}

// FuzzOrderArgs runs the line through urfave/cli, with commands that only look at their flags.
func FuzzOrderArgs(f *testing.F) {
	for _, line := range []string{
		"delete pod x --yes", "delete pod x --reason", "delete -- pod x", "--snapshot a.db undo last -ojson", "edit cm/a -p {} -nshop",
		"delete pod x --dry-run=false", "delete pod x -dry-run=0", "snapshot prune --older-than 1h", "help delete", "free-space --reason= -y",
	} {
		for position := range uint8(6) {
			f.Add(line, position)
		}
	}
	f.Fuzz(func(t *testing.T, line string, position uint8) {
		words := strings.Split(line, " ")
		words = slices.Insert(words, int(position)%(len(words)+1), "--dry-run")
		app := testApp()
		app.Writer, app.ErrWriter = new(strings.Builder), new(strings.Builder)
		for _, command := range app.Commands {
			command.Action = func(*cli.Context) error { return nil }
		}
		for _, command := range leafCommands("", app.Commands) {
			command.Action = func(c *cli.Context) error {
				if !c.Bool("dry-run") {
					t.Errorf("%q runs %s without --dry-run", words, command.Name)
				}
				return nil
			}
		}
		if ordered, err := cmdline.Order(app, words); err == nil {
			_ = app.RunContext(t.Context(), append([]string{app.Name}, ordered...)) // a refusal is as safe as a dry run
		}
	})
}
