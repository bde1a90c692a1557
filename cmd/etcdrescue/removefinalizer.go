package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func removeFinalizerCommand() *cli.Command {
	return &cli.Command{
		Name: "remove-finalizer", Category: groupChange, Usage: "remove one finalizer, and finish the deletion if it was the last", ArgsUsage: "TARGET...",
		Description: "If that finishes a deletion, the guards of delete apply.\n\nExamples:\n" +
			"  etcdrescue remove-finalizer svc/web -n shop --finalizer service.k8s.aws/resources --dry-run",
		Flags:  guardedFlags(namespaceFlag(), &cli.StringSliceFlag{Name: "finalizer", Usage: "the `NAME` of the finalizer to remove"}),
		Action: changeAction(runRemoveFinalizer),
	}
}

func runRemoveFinalizer(s *session) error {
	targets, err := s.targets()
	if err != nil {
		return err
	}
	names := s.StringSlice("finalizer")
	if len(names) != 1 || names[0] == "" {
		return withHint(usagef("remove-finalizer needs --finalizer NAME, once"), "`etcdrescue explain TARGET` lists them, with what each cleans up")
	}
	return s.apply(plan.RemoveFinalizer{Targets: targets, Finalizer: names[0]})
}
