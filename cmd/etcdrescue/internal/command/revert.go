package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type revertOptions struct {
	requestOptions
	changes changesOptions
	moment  momentOptions
}

func revertCommand(g *globalOptions) *cli.Command {
	o := &revertOptions{}
	overwrite := &cli.BoolFlag{Name: "overwrite", Usage: "also take back what others have changed since, after backing it up", Destination: &o.change.rescuer.Guards.Overwrite}
	return &cli.Command{
		Name: "revert", Category: cmdline.GroupChange, Usage: "take back someone's changes, and keep everyone else's", ArgsUsage: "[TYPE | TARGET]...",
		Description: "It takes back what `timeline` shows for the same flags, as one operation. Changed fields get their earlier values,\n" +
			"what was created goes, and what was deleted returns. --at and --revision end the window there.\n\nExamples:\n" +
			"  etcdrescue revert --since 02:10 --until 02:15 --dry-run\n" +
			"  etcdrescue revert --since 02:10 --until 02:15 --by flux --audit-log audit.log --reason 'a bad sync'\n" +
			"  etcdrescue revert secret/db -n shop --since 3h --reason 'overwritten by the upgrade'",
		Flags:  o.change.guardedFlags(o.moment.flags(o.changes.flags(targetNamespaceFlag(&o.changes.namespace), o.dropOwnersFlag(), overwrite)...)...),
		Action: g.changeAction(o),
	}
}

func (o *revertOptions) Complete(args arguments) error {
	o.begin(plan.KindRevert, args)
	if err := o.changes.complete(args); err != nil {
		return err
	}
	o.changes.fill(&o.spec)
	o.spec.From = o.moment.from.paths
	o.spec.At = o.moment.at
	if o.moment.revision != nil {
		o.spec.Revision = *o.moment.revision
	}
	if o.spec.Since.IsZero() {
		return exit.WithHint(exit.Usagef("revert needs --since TIME"), "`etcdrescue timeline` shows what changed, and when")
	}
	return nil
}

func (o *revertOptions) Run(ctx context.Context, env *environment) error {
	o.changes.window.say(env.out)
	return o.requestOptions.Run(ctx, env)
}
