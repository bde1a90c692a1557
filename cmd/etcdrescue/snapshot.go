package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
)

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshot", Category: groupKeep, Usage: "save, verify, restore, salvage or prune whole databases",
		Description: "Examples:\n  etcdrescue snapshot save before.db\n  etcdrescue snapshot verify before.db",
		Subcommands: []*cli.Command{
			{
				Name: "save", Usage: "save a snapshot of live etcd, and verify it", ArgsUsage: "FILE",
				Description: "The file is one that etcdutl accepts. An existing file is never overwritten, and a database's\n" +
					"size of the disk must stay free.\n\nExamples:\n  etcdrescue snapshot save before.db",
				Flags: []cli.Flag{outputFlag()}, Action: action(saveSnapshot),
			},
			{
				Name: "verify", Usage: "check a snapshot's checksum and every page that holds keys", ArgsUsage: "FILE",
				Description: "Examples:\n  etcdrescue snapshot verify before.db",
				Flags:       []cli.Flag{outputFlag()}, Action: action(verifySnapshot),
			},
			snapshotRestoreCommand(), salvageCommand(), snapshotPruneCommand(),
		},
	}
}

func saveSnapshot(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	if s.IsSet("snapshot") {
		return usagef("snapshot save reads live etcd, not --snapshot")
	}
	live, err := s.dial()
	if err != nil {
		return err
	}
	path := s.Args().First()
	info, err := backup.SaveSnapshot(s.ctx, durable.OS{}, live, path, s.busy("saving "+path))
	if err != nil {
		return err
	}
	return s.printSnapshot("Saved", path, info)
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
