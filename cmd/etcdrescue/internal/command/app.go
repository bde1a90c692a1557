// Package command is etcdrescue's commands.
//
// Each is a struct of options, which its flags fill in. Complete takes the arguments and checks the whole command line, without
// reading anything. Run then opens what it needs, calls a library, and hands the result to package view.
package command

import (
	"context"
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
)

// Main runs a command line, and reports how it ended.
func Main(ctx context.Context, version string, args []string) exit.Code {
	g := &globalOptions{kube: kubeconfigOptions{isPlugin: isPlugin()}}
	app := newApp(g, version)
	cli.HelpPrinter = cmdline.PrintHelp
	ordered, err := cmdline.Order(app, args)
	if errors.Is(err, cmdline.ErrNoCommand) {
		cmdline.PrintSymptoms(os.Stderr, app)
	}
	if err == nil {
		g.typed = cmdline.GlobalFlags(app, ordered)
		err = app.RunContext(ctx, append([]string{app.Name}, ordered...))
	}
	return exit.Report(ctx, os.Stderr, err)
}

func newApp(g *globalOptions, version string) *cli.App {
	app := &cli.App{
		Name:    "etcdrescue",
		Usage:   "rescue Kubernetes objects that are stuck, deleted or changed, through etcd",
		Version: version,
		Description: "Flags work anywhere on the line.\n\n" +
			"Exit codes: 0 done or nothing found; 1 failed, nothing changed; 2 wrong usage; 3 looked and found;\n" +
			"4 refused, nothing changed; 5 partly applied or outcome unknown; 6 did all it could, and something is unmet;\n" +
			"130 interrupted, nothing changed.",
		Flags:                     append(g.flags(), g.kube.flags(ownImage(version))...),
		DisableSliceFlagSeparator: true,
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
	// In the order of help: each group's commonest first.
	app.Commands = []*cli.Command{
		scanCommand(g), explainCommand(g), statusCommand(g), getCommand(g), describeCommand(g), searchCommand(g),
		timelineCommand(g), historyCommand(g), diffCommand(g), nodeCommand(g), statsCommand(g), serveCommand(g),

		deleteCommand(g), undeleteCommand(g), revertCommand(g), restoreCommand(g), undoCommand(g), removeFinalizerCommand(g), cancelDeleteCommand(g),
		editCommand(g), applyCommand(g), freeSpaceCommand(g),

		snapshotCommand(g), recordCommand(g), auditCommand(g), reportCommand(g, version), exportCommand(g), sandboxCommand(g),

		plumbing(keysCommand(g)), plumbing(decodeCommand(g)), plumbing(encodeCommand(g)), plumbing(completionCommand(g)),

		completeWordsCommand(g, app), manPageCommand(g, app), topicCommand(g),
	}
	guide().Attach(app)
	prepare(app.Commands)
	return app
}

// Repository is where a release's image is published. The linker may set it. The default names no registry that a stranger could fill.
var Repository = "localhost/etcdrescue"

func ownImage(version string) string { return Repository + ":" + version }

func plumbing(command *cli.Command) *cli.Command {
	command.Category = cmdline.GroupPlumbing
	return command
}

func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = onUsageError
		// Otherwise an object called "help" could not be named.
		command.HideHelpCommand = true
		prepare(command.Subcommands)
	}
}

func onUsageError(_ *cli.Context, err error, _ bool) error { return exit.Usagef("%w", err) }
