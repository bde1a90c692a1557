package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
)

func snapshotCommand(g *globalOptions) *cli.Command {
	return &cli.Command{
		Name: "snapshot", Category: cmdline.GroupKeep, Usage: "save, list, verify, restore, salvage, redact or prune whole databases",
		Description: "Examples:\n  etcdrescue snapshot save before.db\n  etcdrescue snapshot verify before.db",
		Subcommands: []*cli.Command{
			snapshotSaveCommand(g), snapshotListCommand(g), snapshotVerifyCommand(g), snapshotRestoreCommand(g), salvageCommand(g),
			snapshotRedactCommand(g), snapshotPruneCommand(g),
		},
	}
}
