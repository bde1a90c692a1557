package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type cancelDeleteOptions struct {
	requestOptions
	namespace string
	from      pastOptions
}

func cancelDeleteCommand(g *globalOptions) *cli.Command {
	o := &cancelDeleteOptions{}
	return &cli.Command{
		Name: "cancel-delete", Category: cmdline.GroupChange, Usage: "keep an object that is being deleted", ArgsUsage: "TARGET...",
		Description: "It also keeps the content and dependents that the deletion has marked. If a purge has begun, it\n" +
			"lists what was lost and prints the command that restores it.\n\nExamples:\n" +
			"  etcdrescue cancel-delete pv/pv-photos --reason 'deleted by mistake'\n  etcdrescue cancel-delete ns/shop --dry-run",
		Flags:  o.change.guardedFlags(targetNamespaceFlag(&o.namespace), o.from.flag()),
		Action: g.changeAction(o),
	}
}

func (o *cancelDeleteOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindCancelDelete, args)
	o.spec.From = o.from.paths
	o.spec.Targets, err = registry.ParseTargets(args.words, o.namespace)
	return err
}
