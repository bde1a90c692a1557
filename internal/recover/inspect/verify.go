package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// VerifiedBackup is the verdict on one backup.
type VerifiedBackup struct {
	Path string `json:"path"`
	backup.SnapshotInfo
	Provenance
	// Archive is set if it is a history in an archive. Time is then its recorder's.
	Archive *VerifiedArchive `json:"archive,omitempty"`
	// Error is empty if it is whole.
	Error string `json:"error,omitempty"`
}

// Verifier checks backups, archives, and folders or buckets of them.
type Verifier struct {
	// Config says how to open each file, and its observer hears of those that are passed over.
	Config source.Config
	// Whole, if not nil, is told of each backup that passes, as soon as it has.
	Whole func(VerifiedBackup)
}

// Verify checks every backup at the paths, however many fail. The error joins the failures.
func (v Verifier) Verify(ctx context.Context, paths []string) ([]VerifiedBackup, error) {
	backups := []VerifiedBackup{}
	var failures []error
	for _, path := range paths {
		held, err := backupsIn(ctx, v.Config.Unpack.Access, path)
		failures = append(failures, err)
		found, failed := v.verifyFiles(ctx, path, held.files)
		for _, at := range held.archives {
			verdicts, broken := v.verifyArchive(ctx, at)
			found = append(found, verdicts...)
			failed = append(failed, broken...)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err == nil && len(found)+len(failed) == 0 {
			failed = append(failed, fmt.Errorf("%s holds no backup", path))
		}
		backups = append(backups, found...)
		failures = append(failures, failed...)
	}
	return backups, errors.Join(failures...)
}

// verifyFiles checks the files that backupsIn gave for a path. It passes over those in a folder that were never meant as backups.
func (v Verifier) verifyFiles(ctx context.Context, path string, files []string) (backups []VerifiedBackup, failures []error) {
	fail := func(file string, err error) {
		backups = append(backups, VerifiedBackup{Path: file, Error: err.Error()})
		failures = append(failures, err)
	}
	var sound []string
	noDatabase := map[string]error{}
	for _, file := range files {
		verified, err := v.verifyFile(ctx, file)
		switch {
		case ctx.Err() != nil:
			return nil, nil
		case file != path && errors.Is(err, unpack.ErrDelta):
			v.warnf("not checked: %v", err)
		case file != path && errors.Is(err, etcdstore.ErrNotSnapshot):
			noDatabase[file] = err
		case err != nil:
			fail(file, err)
		default:
			sound = append(sound, file)
			backups = append(backups, verified)
			if v.Whole != nil {
				v.Whole(verified)
			}
		}
	}
	for _, file := range slices.Sorted(maps.Keys(noDatabase)) {
		if unpack.IsRuinedBackup(file, sound) {
			fail(file, noDatabase[file])
		} else {
			v.warnf("not checked: %v", noDatabase[file])
		}
	}
	slices.SortFunc(backups, func(a, b VerifiedBackup) int { return cmp.Compare(a.Path, b.Path) })
	return backups, failures
}

func (v Verifier) verifyFile(ctx context.Context, path string) (verified VerifiedBackup, err error) {
	verified.Path = path
	config := v.Config
	config.File = path
	config.WillVerify = true
	opened, err := source.Open(ctx, config)
	if err != nil {
		return verified, err
	}
	// There may not be room to unpack all of a folder's backups at once.
	defer func() { err = errors.Join(err, opened.Close()) }()
	if verified.SnapshotInfo, err = backup.VerifySnapshot(ctx, opened.File); err != nil {
		return verified, err
	}
	store, err := opened.Store(ctx, 0)
	if errors.Is(err, registry.ErrSeveralClusters) && len(config.EncryptionConfigs) == 0 {
		v.warnf("%s: %v; choose one with --prefix to see its time", path, err)
		return verified, nil
	} else if err == nil {
		verified.Provenance, err = ReadProvenance(ctx, store)
	}
	if err != nil {
		return verified, fmt.Errorf("%s: %w", path, err)
	}
	return verified, nil
}

func (v Verifier) stepf(format string, args ...any) {
	if step := v.Config.Observer.Step; step != nil {
		step(fmt.Sprintf(format, args...))
	}
}

func (v Verifier) warnf(format string, args ...any) {
	if warn := v.Config.Observer.Warning; warn != nil {
		warn(fmt.Sprintf(format, args...))
	}
}

// CheckAge fails unless the newest of some backups is known to be within a limit, by the cluster's time in it.
func CheckAge(backups []VerifiedBackup, limit time.Duration) error {
	var newest VerifiedBackup
	for _, b := range backups {
		if b.Time.After(newest.Time) {
			newest = b
		}
	}
	if newest.Time.IsZero() {
		return errors.New("no backup tells its time, so none is known to be within --max-age")
	}
	if age := time.Since(newest.Time); age > limit {
		return fmt.Errorf("the newest backup, %s, is %s old, and --max-age is %s", newest.Path, age.Round(time.Second), limit)
	}
	return nil
}
