package main

import "github.com/urfave/cli/v2"

func allCommands() []*cli.Command {
	return append([]*cli.Command{
		scanCommand(), statusCommand(), explainCommand(), getCommand(), describeCommand(), serveCommand(), historyCommand(), timelineCommand(), diffCommand(),
		nodeCommand(), statsCommand(), keysCommand(), decodeCommand(), encodeCommand(),
		deleteCommand(), undoCommand(), undeleteCommand(), restoreCommand(), cancelDeleteCommand(),
		removeFinalizerCommand(), editCommand(), applyCommand(), freeSpaceCommand(),
		snapshotCommand(), auditCommand(), sandboxCommand(),
	}, shellCommands()...)
}
