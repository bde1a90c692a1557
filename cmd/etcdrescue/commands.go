package main

import "github.com/urfave/cli/v2"

// allCommands is in the order of help: each group's commonest first.
func allCommands() []*cli.Command {
	return append([]*cli.Command{
		scanCommand(), explainCommand(), statusCommand(), getCommand(), describeCommand(), searchCommand(), timelineCommand(), historyCommand(), diffCommand(),
		nodeCommand(), statsCommand(), serveCommand(), keysCommand(), decodeCommand(), encodeCommand(),
		deleteCommand(), undeleteCommand(), restoreCommand(), undoCommand(), removeFinalizerCommand(), cancelDeleteCommand(),
		editCommand(), applyCommand(), freeSpaceCommand(),
		snapshotCommand(), auditCommand(), reportCommand(), exportCommand(), sandboxCommand(),
	}, shellCommands()...)
}
