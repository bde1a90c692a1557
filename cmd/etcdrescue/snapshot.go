package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
)

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshot", Category: groupKeep, Usage: "save, verify, restore, salvage or prune whole databases",
		Description: "Examples:\n  etcdrescue snapshot save before.db\n  etcdrescue snapshot verify before.db",
		Subcommands: []*cli.Command{
			snapshotSaveCommand(),
			{
				Name: "verify", Usage: "check a snapshot's checksum and every page that holds keys", ArgsUsage: "FILE",
				Description: "Examples:\n  etcdrescue snapshot verify before.db",
				Flags:       []cli.Flag{outputFlag()}, Action: action(verifySnapshot),
			},
			snapshotRestoreCommand(), salvageCommand(), snapshotPruneCommand(),
		},
	}
}

func verifySnapshot(s *session) error {
	path := s.String("snapshot")
	if path == "" || s.NArg() > 0 {
		if err := s.wantArgs(1, 1); err != nil {
			return err
		}
		path = s.Args().First()
	}
	file, err := s.openFile(path)
	if err != nil {
		return err
	}
	info, err := backup.VerifySnapshot(s.ctx, file)
	if err != nil {
		return err
	}
	return s.printSnapshot("Verified", path, info)
}

func (s *session) printSnapshot(verb, path string, info backup.SnapshotInfo) error {
	if s.wantsJSON() {
		return s.printJSON(struct {
			Path string `json:"path"`
			backup.SnapshotInfo
		}{path, info})
	}
	checksum := "checksum ok"
	if !info.Checksum {
		checksum = "no checksum, so only its structure was checked"
	}
	s.printf("%s %s: revision %d, %s, %s, %s", verb, path, info.Revision, count(info.Keys, "key"), size(info.Size), checksum)
	return nil
}
