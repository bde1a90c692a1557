package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshot", Category: groupKeep, Usage: "save, verify, restore, salvage or prune whole databases",
		Description: "Examples:\n  etcdrescue snapshot save before.db\n  etcdrescue snapshot verify before.db",
		Subcommands: []*cli.Command{
			snapshotSaveCommand(), snapshotVerifyCommand(), snapshotRestoreCommand(), salvageCommand(), snapshotPruneCommand(),
		},
	}
}

func (s *session) printSnapshot(verb, path string, info backup.SnapshotInfo) error {
	if s.wantsJSON() {
		return s.printJSON(struct {
			Path string `json:"path"`
			backup.SnapshotInfo
		}{path, info})
	}
	s.printProse("%s %s: %s", verb, path, describeSnapshot(info))
	return nil
}

func describeSnapshot(info backup.SnapshotInfo) string {
	checksum := "checksum ok"
	if !info.Checksum {
		checksum = "no checksum, so only its structure was checked"
	}
	return fmt.Sprintf("revision %d, %s, %s, %s", info.Revision, amount.Count(info.Keys, "key"), amount.Size(info.Size), checksum)
}
