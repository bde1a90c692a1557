// Package cmdline is what urfave/cli lacks: flags anywhere on the line, and help, a man page and completion that fit a screen.
// It knows no command by name.
package cmdline

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// Order rewrites a command line as "GLOBAL-FLAGS COMMAND FLAGS -- ARGUMENTS".
//
// urfave/cli stops reading flags at the first argument, so that `delete pod x --dry-run` would delete.
// Here every word is accounted for: one that looks like a flag is either a known flag or an error.
func Order(app *cli.App, args []string) ([]string, error) {
	flags, words, err := splitArgs(args, everyFlag(app))
	if err != nil {
		// Another tool's command comes with that tool's flags, and is the more useful thing to answer.
		if len(words) > 0 && guideOf(app).Advice[words[0]] != "" {
			return nil, unknownCommand(app, words[:1], app.Commands)
		}
		return nil, err
	}
	if len(words) > 0 && words[0] == "help" {
		flags, words = []givenFlag{{name: "help"}}, words[1:]
		if g := guideOf(app); len(words) > 0 && app.Command(words[0]) == nil && g.Advice[words[0]] == "" {
			return append([]string{g.TopicCommand, "--"}, words...), nil
		}
	}
	path, command, words, err := findCommand(app, words)
	if err != nil {
		return nil, err
	}
	given := func(flag cli.Flag) bool {
		return slices.ContainsFunc(flags, func(f givenFlag) bool { return slices.Contains(flag.Names(), f.name) })
	}
	switch {
	case given(cli.HelpFlag):
		return append(path, "--help"), nil
	case command == nil && given(cli.VersionFlag):
		return []string{"--version"}, nil
	case command == nil:
		return nil, exit.WithHint(exit.Usagef("%w", ErrNoCommand), "`etcdrescue --help` lists the commands and the runbooks")
	case len(command.Subcommands) > 0:
		return nil, exit.Usagef("%s needs one of: %s", strings.Join(path, " "), strings.Join(commandNames(command.Subcommands), ", "))
	}
	if err := checkDryRun(command, flags, words); err != nil {
		return nil, err
	}
	var global, local []string
	for _, f := range flags {
		if flag := findFlag(command.Flags, f.name); flag != nil {
			local = append(local, f.spelledAs(flag))
		} else if flag := findFlag(app.Flags, f.name); flag != nil {
			global = append(global, f.spelledAs(flag))
		} else {
			name := strings.Join(path, " ")
			return nil, exit.WithHint(exit.Usagef("%s has no flag %s", name, f.word), "see `etcdrescue %s --help`", name)
		}
	}
	return slices.Concat(global, path, local, []string{"--"}, words), nil
}

// checkDryRun refuses a command line that has --dry-run in it and yet might make a real change.
func checkDryRun(command *cli.Command, flags []givenFlag, words []string) error {
	const name = "dry-run"
	if findFlag(command.Flags, name) != nil && slices.Contains(words, "--"+name) {
		return exit.Usagef("--%s comes after --, where it would be taken for a name", name)
	}
	var on, off bool
	for _, f := range flags {
		if value, _ := strconv.ParseBool(f.value); f.name == name {
			on = on || value || !f.hasValue
			off = off || (f.hasValue && !value)
		}
	}
	if on && off {
		return exit.Usagef("--%s is given twice, with different values", name)
	}
	return nil
}

type givenFlag struct {
	word, name, value string
	hasValue          bool
}

// spelledAs uses the flag's long name, as urfave/cli rejects a flag that is given under both of its names.
func (f givenFlag) spelledAs(flag cli.Flag) string {
	if f.hasValue {
		return "--" + flag.Names()[0] + "=" + f.value
	}
	return "--" + flag.Names()[0]
}

// splitArgs runs before the command is known, so a flag's name must take a value in every command or in none.
// With an error it still gives the words that came before.
func splitArgs(args []string, known []cli.Flag) (flags []givenFlag, words []string, err error) {
	for i := 0; i < len(args); i++ {
		word := args[i]
		if word == "--" {
			return flags, append(words, args[i+1:]...), nil
		}
		if !terminal.LooksLikeFlag(word) {
			words = append(words, word)
			continue
		}
		f, flag := parseFlag(word, known)
		if flag == nil {
			return nil, words, unknownFlag(f, known)
		}
		if takesValue(flag) && !f.hasValue {
			// An empty shell variable must not make `--reason $WHY --dry-run` swallow the next flag.
			i++
			if i == len(args) || (terminal.LooksLikeFlag(args[i]) && !startsAsYAML.MatchString(args[i])) {
				return nil, words, exit.WithHint(exit.Usagef("%s needs a value", word), "write a value that starts with a dash as %s=VALUE", word)
			}
			f.value, f.hasValue = args[i], true
		}
		flags = append(flags, f)
	}
	return flags, words, nil
}

// startsAsYAML matches a document's --- or a list's dash. No flag, however mistyped, has white space there.
var startsAsYAML = regexp.MustCompile(`^(---|-)\s`)

func parseFlag(word string, known []cli.Flag) (givenFlag, cli.Flag) {
	f := givenFlag{word: word}
	f.name, f.value, f.hasValue = strings.Cut(strings.TrimPrefix(word[1:], "-"), "=")
	if flag := findFlag(known, f.name); flag != nil {
		f.word, _, _ = strings.Cut(word, "=")
		return f, flag
	}
	// As in kubectl, a short flag's value may follow it directly: -ojson, -nshop.
	if flag := findFlag(known, word[1:2]); flag != nil && takesValue(flag) {
		return givenFlag{word: word[:2], name: word[1:2], value: word[2:], hasValue: true}, flag
	}
	f.word, _, _ = strings.Cut(word, "=")
	return f, nil
}

func unknownFlag(f givenFlag, known []cli.Flag) error {
	err := exit.Usagef("unknown flag %s", f.word)
	if f.name == "force" {
		return exit.WithHint(err, "there is no --force: each objection names its guard, and --accept GUARD lifts that one")
	}
	// urfave/cli suggests a flag however poor the match, so the first two letters must agree.
	if suggestion := cli.SuggestFlag(known, f.name, true); len(f.name) > 2 && strings.HasPrefix(suggestion, "--"+f.name[:2]) {
		return exit.WithHint(err, "did you mean %s?", suggestion)
	}
	return err
}

func findFlag(flags []cli.Flag, name string) cli.Flag {
	if i := slices.IndexFunc(flags, func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) }); i >= 0 {
		return flags[i]
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	described, ok := flag.(cli.DocGenerationFlag)
	return ok && described.TakesValue()
}

func everyFlag(app *cli.App) []cli.Flag {
	return slices.Concat(app.Flags, []cli.Flag{cli.HelpFlag, cli.VersionFlag}, flagsBelow(app.Commands))
}

func flagsBelow(commands []*cli.Command) (flags []cli.Flag) {
	for _, command := range commands {
		flags = slices.Concat(flags, command.Flags, flagsBelow(command.Subcommands))
	}
	return flags
}

func findCommand(app *cli.App, words []string) (path []string, command *cli.Command, rest []string, err error) {
	choices := app.Commands
	for len(choices) > 0 && len(words) > 0 {
		i := slices.IndexFunc(choices, func(c *cli.Command) bool { return c.HasName(words[0]) })
		if i < 0 {
			return nil, nil, nil, unknownCommand(app, append(path, words[0]), choices)
		}
		command = choices[i]
		path = append(path, command.Name)
		choices = command.Subcommands
		words = words[1:]
	}
	return path, command, words, nil
}

func commandNames(commands []*cli.Command) (names []string) {
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return names
}

// Flag is a flag as it was typed, by its long name.
type Flag struct{ Name, Value string }

// GlobalFlags lists the app's own flags in a command line that [Order] gave, in the order of help.
func GlobalFlags(app *cli.App, ordered []string) (flags []Flag) {
	end := slices.IndexFunc(ordered, func(word string) bool { return !terminal.LooksLikeFlag(word) })
	for _, known := range app.Flags {
		for _, word := range ordered[:max(end, 0)] {
			name, value, hasValue := strings.Cut(strings.TrimPrefix(word, "--"), "=")
			if !hasValue {
				value = "true"
			}
			if name == known.Names()[0] {
				flags = append(flags, Flag{name, value})
			}
		}
	}
	return flags
}
