package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

func snapshotSaveCommand() *cli.Command {
	return &cli.Command{
		Name: "save", Usage: "save a snapshot of live etcd, or of a moment in the past, and verify it", ArgsUsage: "FILE",
		Description: "The file is one that etcdutl accepts. An existing file is never overwritten, and the disk must\n" +
			"still have the database's size free afterwards. A moment of the past is refused unless all of it is on record.\n\nExamples:\n" +
			"  etcdrescue snapshot save before.db\n" +
			"  etcdrescue snapshot save then.db --at 02:13 --from /var/lib/etcd --from /backups",
		Flags: momentFlags(outputFlag()), Action: action(saveSnapshot),
	}
}

func saveSnapshot(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	path := s.Args().First()
	switch {
	case s.IsSet("at") || s.IsSet("revision"):
		return savePastSnapshot(s, path)
	case s.IsSet("snapshot"):
		return usagef("snapshot save reads live etcd, not --snapshot, unless it is given --at or --revision")
	case s.IsSet("from"):
		return usagef("snapshot save reads --from only for --at or --revision")
	}
	live, err := s.openLive()
	if err != nil {
		return err
	}
	info, err := backup.SaveSnapshot(s.ctx, durable.OS{}, live, path, s.busy("saving "+path))
	if err != nil {
		return err
	}
	return s.printSnapshot("Saved", path, info)
}

func savePastSnapshot(s *session, path string) error {
	if err := durable.Absent(path); err != nil {
		return err
	}
	opened, err := s.openSource(source.Config{WillVerify: true})
	if err != nil {
		return err
	}
	// Verify the source first: the new file gets a valid checksum, which would hide any damage that was copied into it.
	if err := opened.Verify(s.ctx); err != nil {
		return err
	}
	revision, err := s.askedRevision(opened)
	if err != nil {
		return err
	}
	s.busy("saving " + path)
	var info backup.SnapshotInfo
	err = opened.ReadPast(s.ctx, func(_ *registry.Store, record *past.Past) error {
		rebuilt, err := record.Rebuild(s.ctx, revision, opened.File)
		if err == nil {
			info, err = backup.SaveRebuilt(s.ctx, durable.OS{}, rebuilt, path)
		}
		return err
	})
	if errors.Is(err, past.ErrGap) {
		return withHint(err, "give --from a member's data folder and a backup that is newer than the start of its oldest WAL file, or bring back single objects with `etcdrescue undelete`")
	} else if _, unproved := errors.AsType[*past.UnprovedError](err); unproved {
		return withHint(err, "a later backup or a member's data folder, given with --from, may prove it; if you know that a backup is this cluster's, give it as --snapshot")
	} else if err != nil {
		return err
	}
	return s.printSnapshot("Saved", path, info)
}
