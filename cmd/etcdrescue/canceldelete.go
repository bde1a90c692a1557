package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func cancelDeleteCommand() *cli.Command {
	return &cli.Command{
		Name: "cancel-delete", Category: groupChange, Usage: "keep an object that is being deleted", ArgsUsage: "TARGET...",
		Description: "It also keeps the content and dependents that the deletion has marked. If a purge has begun, it\n" +
			"lists what was lost and prints the command that restores it.\n\nExamples:\n" +
			"  etcdrescue cancel-delete pv/pv-photos --reason 'deleted by mistake'\n  etcdrescue cancel-delete ns/shop --dry-run",
		Flags: guardedFlags(namespaceFlag()),
		Action: changeAction(func(s *session) error {
			targets, err := s.targets()
			if err != nil {
				return err
			}
			return s.apply(plan.CancelDelete{Targets: targets})
		}),
	}
}
