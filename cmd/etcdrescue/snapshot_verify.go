package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

func snapshotVerifyCommand() *cli.Command {
	return &cli.Command{
		Name: "verify", Usage: "check that backups are whole, recent, and opened by your keys", ArgsUsage: "PATH...",
		Description: "It checks the checksum and every page, and prints each backup's cluster and time. A PATH may be a\n" +
			"folder of backups. With --encryption-config, every encrypted value must open. The exit code is 1 if\n" +
			"any backup fails, and 3 if the newest is older than --max-age.\n\nExamples:\n" +
			"  etcdrescue snapshot verify before.db\n  etcdrescue snapshot verify /var/backups/etcd --max-age 26h",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "max-age", Usage: "the newest backup may be this old, by the cluster's time in it", DefaultText: "any", Action: notNegative("max-age")},
			outputFlag(),
		},
		Action: action(verifySnapshots),
	}
}

type verifiedBackup struct {
	Path string `json:"path"`
	backup.SnapshotInfo
	inspect.Provenance
	Error string `json:"error,omitempty"`
}

func verifySnapshots(s *session) error {
	paths := s.Args().Slice()
	if len(paths) == 0 && s.String("snapshot") != "" {
		paths = []string{s.String("snapshot")}
	} else if len(paths) == 0 {
		return s.wantArgs(1, 1)
	}
	var backups []verifiedBackup
	var failures []error
	for _, path := range paths {
		files, err := backupsIn(path)
		failures = append(failures, err)
		found, failed := s.verifyFiles(path, files)
		if s.ctx.Err() != nil {
			return s.ctx.Err()
		}
		if err == nil && len(found) == 0 {
			failed = append(failed, fmt.Errorf("%s holds no backup", path))
		}
		backups = append(backups, found...)
		failures = append(failures, failed...)
	}
	failure := errors.Join(failures...)
	switch oneFile := len(paths) == 1 && len(backups) == 1 && backups[0].Path == paths[0]; {
	case !s.wantsJSON(), oneFile && failure != nil:
	case oneFile:
		failure = s.printJSON(backups[0])
	default:
		failure = cmp.Or(s.printJSON(map[string][]verifiedBackup{"snapshots": append([]verifiedBackup{}, backups...)}), failure)
	}
	if failure != nil || !s.IsSet("max-age") {
		return failure
	}
	return checkAge(backups, s.Duration("max-age"))
}

// verifyFiles checks the files that backupsIn gave for a path. It passes over those in a folder that were never meant as backups.
func (s *session) verifyFiles(path string, files []string) (backups []verifiedBackup, failures []error) {
	fail := func(file string, err error) {
		backups = append(backups, verifiedBackup{Path: file, Error: err.Error()})
		failures = append(failures, err)
	}
	var sound []string
	noDatabase := map[string]error{}
	for _, file := range files {
		verified, err := s.verifyBackup(file)
		switch {
		case s.ctx.Err() != nil:
			return nil, nil
		case file != path && errors.Is(err, unpack.ErrDelta):
			s.sayf("warning: not checked: %v", err)
		case file != path && errors.Is(err, etcdstore.ErrNotSnapshot):
			noDatabase[file] = err
		case err != nil:
			fail(file, err)
		default:
			sound = append(sound, file)
			backups = append(backups, verified)
			if !s.wantsJSON() {
				s.printVerified(verified)
			}
		}
	}
	for _, file := range slices.Sorted(maps.Keys(noDatabase)) {
		if unpack.IsRuinedBackup(file, sound) {
			fail(file, noDatabase[file])
		} else {
			s.sayf("warning: not checked: %v", noDatabase[file])
		}
	}
	slices.SortFunc(backups, func(a, b verifiedBackup) int { return cmp.Compare(a.Path, b.Path) })
	return backups, failures
}

// backupsIn lists the files of a folder of backups. Anything else, a member's data folder included, is one backup.
func backupsIn(path string) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || unpack.IsDataFolder(path) {
		return []string{path}, nil //nolint:nilerr // opening it will say what is wrong
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		files = append(files, filepath.Join(path, entry.Name()))
	}
	return files, err
}

func (s *session) verifyBackup(path string) (verified verifiedBackup, err error) {
	verified.Path = path
	opened, err := s.openPath(path, source.Config{WillVerify: true})
	if err != nil {
		return verified, err
	}
	// Close it now rather than when the command ends: there may not be room to unpack all of a folder's backups at once.
	defer func() { err = errors.Join(err, opened.Close()) }()
	if verified.SnapshotInfo, err = backup.VerifySnapshot(s.ctx, opened.File); err != nil {
		return verified, err
	}
	store, err := opened.Store(s.ctx, 0)
	if errors.Is(err, registry.ErrSeveralClusters) && !s.IsSet("encryption-config") {
		s.sayf("warning: %s: %v; choose one with --prefix to see its time", path, err)
		return verified, nil
	} else if err == nil {
		verified.Provenance, err = inspect.ReadProvenance(s.ctx, store)
	}
	if err != nil {
		return verified, fmt.Errorf("%s: %w", path, err)
	}
	return verified, nil
}

func (s *session) printVerified(b verifiedBackup) {
	s.printProse("Verified %s: %s", b.Path, describeSnapshot(b.SnapshotInfo))
	when := "at an unknown time"
	if !b.Time.IsZero() {
		when = "as of " + b.Time.Format(time.RFC3339)
	}
	s.printLines(tonePlain, s.screen.fit("  ", "    ", "cluster "+cmp.Or(string(b.Cluster), "unknown")+", "+when))
	if b.KeysProved {
		s.printf("  the keys open every encrypted value")
	}
}

func checkAge(backups []verifiedBackup, limit time.Duration) error {
	newest := slices.MaxFunc(backups, func(a, b verifiedBackup) int { return a.Time.Compare(b.Time) })
	if newest.Time.IsZero() {
		return &exitError{exitFound, errors.New("no backup tells its time, so none is known to be within --max-age")}
	}
	if age := time.Since(newest.Time); age > limit {
		return &exitError{exitFound, fmt.Errorf("the newest backup, %s, is %s old, and --max-age is %s", newest.Path, age.Round(time.Second), limit)}
	}
	return nil
}
