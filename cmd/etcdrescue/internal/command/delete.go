package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type deleteOptions struct {
	requestOptions
	selection selectionOptions
	cascade   string
}

func deleteCommand(g *globalOptions) *cli.Command {
	o := &deleteOptions{}
	return &cli.Command{
		Name: "delete", Category: cmdline.GroupChange, Usage: "remove objects from etcd, with all that belongs to them", ArgsUsage: "TARGET... | TYPE --all",
		Description: "It shows the plan, asks, and writes a snapshot, a backup and an audit record before any key goes.\n\nExamples:\n" +
			"  etcdrescue delete ns/payments --dry-run\n" +
			"  etcdrescue delete pod db-0 -n ledger --fenced node-d --reason 'node-d is powered off'\n" +
			"  etcdrescue delete pods -n web --field-selector status.phase=Failed --reason 'evicted'\n" +
			"  etcdrescue delete events --all -A --reason 'event flood'",
		Flags: o.change.guardedFlags(o.selection.flags(
			&cli.StringFlag{Name: "finding", Usage: "only the objects of that type that a finding of `CHECK` is about", Action: o.selection.setFinding},
			&cli.StringFlag{Name: "cascade", Value: "background", Usage: "`MODE`: background takes dependents along, and orphan keeps them", Destination: &o.cascade},
		)...),
		Action: g.changeAction(o),
	}
}

func (o *deleteOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindDelete, args)
	switch o.cascade {
	case "orphan":
		o.spec.Orphan = true
	case "background":
	case "foreground":
		return exit.WithHint(exit.Usagef("--cascade takes background or orphan: an owner is never kept until its dependents have gone"),
			"leave it out, and the dependents go in the same operation")
	default:
		return exit.Usagef("--cascade takes background or orphan, not %q", o.cascade)
	}
	o.spec.Targets, o.spec.Selection, err = o.selection.complete(args)
	return err
}
