package main

import "github.com/urfave/cli/v2"

// rescueCommands diagnose a cluster, change it, and keep the record.
func rescueCommands() []*cli.Command {
	return []*cli.Command{
		scanCommand(), explainCommand(),
		deleteCommand(), undoCommand(), restoreCommand(), cancelDeleteCommand(), removeFinalizerCommand(), editCommand(), freeSpaceCommand(),
		snapshotCommand(), auditCommand(), sandboxCommand(),
	}
}
