package command

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// into is the action of a flag that repeats.
func into(values *[]string) func(*cli.Context, []string) error {
	return func(_ *cli.Context, given []string) error {
		*values = given
		return nil
	}
}

// ifGiven is the action of a flag whose absence differs from every value. It leaves the option nil unless the flag is given.
func ifGiven[T any](option **T) func(*cli.Context, T) error {
	return func(_ *cli.Context, given T) error {
		*option = &given
		return nil
	}
}

// notEmpty is the action of a flag for which an empty value, as from an unset shell variable, must not pass for its absence.
func notEmpty(what, flag string) func(*cli.Context, string) error {
	return func(_ *cli.Context, value string) error {
		if value == "" {
			return exit.Usagef("the %s after %s is empty", what, flag)
		}
		return nil
	}
}

func notNegative(flag string) func(*cli.Context, time.Duration) error {
	return func(_ *cli.Context, d time.Duration) error {
		if d < 0 {
			return exit.Usagef("--%s cannot be negative", flag)
		}
		return nil
	}
}

// splitAtCommas splits each value at commas and spaces, and drops what is empty.
func splitAtCommas(values []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(values, " "), ",", " "))
}

// commaList reads a flag that repeats, or takes commas. A value with "=" in it is kept whole, as a key may hold a comma.
func commaList(given []string) (values []string) {
	for _, value := range given {
		if strings.Contains(value, "=") {
			values = append(values, value)
		} else {
			values = append(values, strings.Split(value, ",")...)
		}
	}
	return values
}

// format is the value of -o, for a command that prints text or JSON.
type format string

const (
	formatJSON       format = "json"
	formatPrometheus format = "prometheus"
)

func outputFlag(chosen *format, more ...string) cli.Flag {
	formats := english.WordSeries(append([]string{"table", "json"}, more...), "or")
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "table", Usage: "`FORMAT`: " + formats,
		Action: func(_ *cli.Context, given string) error {
			if !slices.Contains(append([]string{"table", "text", "json"}, more...), given) {
				return exit.Usagef("-o takes %s, not %q", formats, given)
			}
			*chosen = format(given)
			return nil
		},
	}
}

// print prints a value as JSON, or else has text print it.
func (f format) print(out *terminal.Terminal, value any, text func()) {
	if f == formatJSON {
		out.PrintJSON(value)
	} else {
		text()
	}
}

func namespaceFlag(namespace *string) *cli.StringFlag {
	return &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the `NAMESPACE` to work in", Destination: namespace}
}

// targetNamespaceFlag is -n where an empty value would choose other objects than were meant.
func targetNamespaceFlag(namespace *string) cli.Flag {
	flag := namespaceFlag(namespace)
	flag.Action = notEmpty("namespace", "-n")
	return flag
}

func allNamespacesFlag(all *bool) cli.Flag {
	return &cli.BoolFlag{Name: "all-namespaces", Aliases: []string{"A"}, Usage: "work in every namespace", Destination: all}
}

func selectorFlag(selector *string) *cli.StringFlag {
	return &cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "only objects whose labels match `SELECTOR`", Destination: selector}
}

func showSecretsFlag(show *bool) cli.Flag {
	return &cli.BoolFlag{Name: "show-secrets", Usage: "print the values of Secrets", Destination: show}
}

func stuckAfterFlag(after *time.Duration) cli.Flag {
	return &cli.DurationFlag{
		Name: "stuck-after", Value: diagnose.DefaultStuckAfter, Usage: "an object is stuck once its deletionTimestamp is this long past",
		Destination: after, Action: notNegative("stuck-after"),
	}
}

// keepFlag is --keep for what a command stores.
func keepFlag(keep *time.Duration, what string) cli.Flag {
	return &cli.DurationFlag{
		Name: "keep", EnvVars: []string{"ETCDRESCUE_KEEP"}, Value: backup.DefaultKeep, Destination: keep, Action: notNegative("keep"),
		Usage: "how long to keep " + what + "; 0 is for ever",
	}
}

func skipHashCheckFlag(skip *bool) cli.Flag {
	return &cli.BoolFlag{Name: "skip-hash-check", Usage: "go on even if the snapshot's checksum is wrong", Destination: skip}
}

// portFlag refuses a number that is no port.
func portFlag(port *int, usage string) cli.Flag {
	return &cli.UintFlag{
		Name: "port", Usage: usage, DefaultText: "a free one",
		Action: func(_ *cli.Context, given uint) error {
			if given > math.MaxUint16 {
				return exit.Usagef("--port takes at most %d", math.MaxUint16)
			}
			*port = int(given)
			return nil
		},
	}
}
