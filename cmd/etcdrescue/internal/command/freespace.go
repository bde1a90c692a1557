package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

type freeSpaceOptions struct{ change changeOptions }

func freeSpaceCommand(g *globalOptions) *cli.Command {
	o := &freeSpaceOptions{}
	return &cli.Command{
		Name: "free-space", Category: cmdline.GroupChange, Usage: "compact, defragment and disarm NOSPACE",
		Description: "It defragments one member at a time, the leader last. It deletes no object, and has no undo.\n\nExamples:\n" +
			"  etcdrescue free-space --dry-run\n  etcdrescue free-space --reason 'NOSPACE after an event flood'",
		Flags:  o.change.flags(),
		Action: g.changeAction(o),
	}
}

func (o *freeSpaceOptions) Complete(args arguments) error {
	o.change.complete(args)
	return args.want(0, 0)
}

func (o *freeSpaceOptions) Run(ctx context.Context, env *environment) error {
	r, err := o.change.open(ctx, env, source.Config{})
	if err != nil {
		return err
	}
	result, err := r.FreeSpace(ctx)
	return o.change.conclude(env, result, err)
}
