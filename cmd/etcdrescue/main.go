// Command etcdrescue finds and repairs stuck Kubernetes objects in etcd. See the README.
package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"
)

// orderedArgsKey finds the command line, global flags first, in the app's metadata.
const orderedArgsKey = "args"

func main() {
	paceCollector()
	stops := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// To listen for a signal would undo nohup, which ignores it.
	if !signal.Ignored(syscall.SIGHUP) {
		stops = append(stops, syscall.SIGHUP)
	}
	ctx, restore := signal.NotifyContext(context.Background(), stops...)
	// The first signal asks for a clean stop. A second one kills, which every operation survives.
	context.AfterFunc(ctx, restore)
	os.Exit(int(run(ctx, os.Args[1:])))
}

func run(ctx context.Context, args []string) exitCode {
	app := newApp()
	cli.HelpPrinter = printHelp
	ordered, err := orderArgs(app, args)
	if err == nil {
		app.Metadata = map[string]any{orderedArgsKey: ordered}
		err = app.RunContext(ctx, append([]string{app.Name}, ordered...))
	}
	return report(ctx, os.Stderr, err)
}

func newApp() *cli.App {
	app := &cli.App{
		Name:    "etcdrescue",
		Usage:   "find out why a Kubernetes object is stuck, and change etcd safely when nothing else will do",
		Version: version(),
		Description: "Start with `etcdrescue scan`. Flags work anywhere on the line.\n\n" +
			"Exit codes: 0 done or nothing found; 1 failed, nothing changed; 2 wrong usage; 3 looked and found;\n" +
			"4 refused, nothing changed; 5 partly applied or outcome unknown; 130 interrupted, nothing changed.",
		Flags:                     slices.Concat(sourceFlags(), []cli.Flag{stateDirFlag()}),
		Commands:                  allCommands(),
		DisableSliceFlagSeparator: true,
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
	prepare(app.Commands)
	return app
}

func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = onUsageError
		// Otherwise an object called "help" could not be named.
		command.HideHelpCommand = true
		prepare(command.Subcommands)
	}
}

func onUsageError(_ *cli.Context, err error, _ bool) error { return usagef("%w", err) }
