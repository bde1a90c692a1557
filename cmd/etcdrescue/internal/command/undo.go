package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type undoOptions struct{ requestOptions }

func undoCommand(g *globalOptions) *cli.Command {
	o := &undoOptions{}
	return &cli.Command{
		Name: "undo", Category: cmdline.GroupChange, Usage: "take an operation back, finished or not", ArgsUsage: "ID|last",
		Description: "It puts back the exact bytes from the operation's backup, and never overwrites what was\n" +
			"created or changed since. `last` is the newest operation that is neither an undo nor a free-space.\n\nExamples:\n" +
			"  etcdrescue undo last --dry-run\n  etcdrescue undo 20261225-031500-k3vq --reason 'wrong namespace'",
		Flags:  o.change.guardedFlags(o.change.overwriteFlag()),
		Action: g.changeAction(o),
	}
}

func (o *undoOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindUndo, args)
	o.spec.Operation, err = args.one()
	return err
}
