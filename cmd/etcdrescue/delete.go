package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name: "delete", Category: groupChange, Usage: "remove objects from etcd, with all that belongs to them", ArgsUsage: "TARGET... | TYPE --all",
		Description: "It shows the plan, asks, and writes a snapshot, a backup and an audit record before any key goes.\n\nExamples:\n" +
			"  etcdrescue delete ns/payments --dry-run\n" +
			"  etcdrescue delete pod db-0 -n ledger --fenced node-d --reason 'node-d is powered off'\n" +
			"  etcdrescue delete events --all -A --reason 'event flood'",
		Flags: guardedFlags(selectionFlags(
			&cli.StringFlag{Name: "finding", Usage: "only the objects of that type that a finding of `CHECK` concerns"},
			&cli.StringFlag{Name: "cascade", Value: "background", Usage: "`MODE`: background takes dependents along, and orphan keeps them"},
		)...),
		Action: changeAction(runDelete),
	}
}

func runDelete(s *session) error {
	var request plan.Delete
	switch mode := s.String("cascade"); mode {
	case "orphan":
		request.Orphan = true
	case "background", "foreground":
	default:
		return usagef("--cascade takes background or orphan, not %q", mode)
	}
	var err error
	if request.Targets, request.Selection, err = s.targetsOrSelection(); err != nil {
		return err
	}
	return s.apply(request)
}
