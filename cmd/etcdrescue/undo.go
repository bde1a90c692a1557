package main

import "github.com/urfave/cli/v2"

func undoCommand() *cli.Command {
	return &cli.Command{
		Name: "undo", Category: groupChange, Usage: "take an operation back, finished or not", ArgsUsage: "ID|last",
		Description: "It puts back the exact bytes from the operation's backup, owners first, and never overwrites what was\n" +
			"created or changed since. `last` is the newest operation that is neither an undo nor a free-space.\n\nExamples:\n" +
			"  etcdrescue undo last --dry-run\n  etcdrescue undo 20261225-031500-k3vq --reason 'wrong namespace'",
		Flags: guardedFlags(overwriteFlag()), Action: changeAction(runUndo),
	}
}

func runUndo(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	return s.conclude(r.Undo(s.ctx, s.Args().First()))
}
