package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type cancelDeleteOptions struct {
	requestOptions
	selection selectionOptions
	from      pastOptions
}

func cancelDeleteCommand(g *globalOptions) *cli.Command {
	o := &cancelDeleteOptions{}
	return &cli.Command{
		Name: "cancel-delete", Category: cmdline.GroupChange, Usage: "keep an object that is being deleted", ArgsUsage: "TARGET... | TYPE --all",
		Description: "It also keeps the content and dependents that the deletion has marked. If a purge has begun, it\n" +
			"lists what was lost and prints the command that restores it.\n\nExamples:\n" +
			"  etcdrescue cancel-delete pv/pv-photos --reason 'deleted by mistake'\n  etcdrescue cancel-delete ns/shop --dry-run\n" +
			"  etcdrescue cancel-delete pv --all --reason 'deleted by mistake'",
		Flags:  o.change.guardedFlags(o.selection.flags(o.from.flag())...),
		Action: g.changeAction(o),
	}
}

func (o *cancelDeleteOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindCancelDelete, args)
	o.spec.From = o.from.paths
	o.spec.Targets, o.spec.Selection, err = o.selection.complete(args)
	return err
}
