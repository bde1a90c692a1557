package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

// DefaultRevisionBump is more revisions than a cluster makes in a week at 1,500 writes a second.
const DefaultRevisionBump = 1_000_000_000

// Member is the etcd member that a snapshot is restored as. The fields are etcdutl's flags.
type Member struct {
	DataDir, WALDir string
	Name            string
	PeerURLs        []string
	// InitialCluster is this member alone if it is empty.
	InitialCluster, ClusterToken string
	// RevisionBump keeps revisions from running backwards, which would leave clients' caches stale.
	RevisionBump uint64
}

// RestoreSnapshot makes a data folder from a file that the caller has verified, and returns its revision.
// It never writes into a folder that holds anything, and leaves nothing behind if it fails.
func RestoreSnapshot(ctx context.Context, file *etcdstore.File, m Member) (revision int64, err error) {
	if file.IsRedacted() {
		return 0, etcdstore.ErrRedacted
	}
	// etcdutl may panic on a damaged page in a goroutine of its own, which nothing can catch.
	if err := file.CheckLoadable(ctx); err != nil {
		return 0, err
	}
	view, err := file.View(ctx, 0)
	if err != nil {
		return 0, err
	}
	if m.RevisionBump > math.MaxInt64/2 {
		return 0, fmt.Errorf("a bump of %d is too large: etcd could run out of revisions", m.RevisionBump)
	}
	made := []string{filepath.Join(m.DataDir, "member")}
	if entries, err := os.ReadDir(m.DataDir); errors.Is(err, fs.ErrNotExist) {
		made = []string{m.DataDir}
	} else if err != nil {
		return 0, err
	} else if len(entries) > 0 {
		return 0, fmt.Errorf("%s is not empty, and a restore never replaces data: name a new folder", m.DataDir)
	}
	if m.WALDir != "" {
		if _, err := os.Lstat(m.WALDir); !errors.Is(err, fs.ErrNotExist) {
			return 0, fmt.Errorf("%s exists, and a restore never replaces data: name a new folder for the WAL", m.WALDir)
		}
		made = append(made, m.WALDir)
	}
	if m.InitialCluster == "" {
		m.InitialCluster = m.Name + "=" + strings.Join(m.PeerURLs, ","+m.Name+"=")
	}
	if err := CheckRoomForMember(ctx, file, m.DataDir); err != nil {
		return 0, fmt.Errorf("restoring to %s: %w", m.DataDir, err)
	}
	err = restore(file.Path(), m)
	if err = cmp.Or(file.CheckUnchanged(), err); err != nil {
		for _, path := range made {
			err = errors.Join(err, os.RemoveAll(path))
		}
		return 0, fmt.Errorf("restoring to %s: %w", m.DataDir, err)
	}
	return view.Revision() + int64(m.RevisionBump), nil
}

// CheckRoomForMember fails unless a data folder that is made from a file leaves etcd its room.
func CheckRoomForMember(ctx context.Context, file *etcdstore.File, dir string) error {
	status, err := file.Status(ctx)
	if err != nil {
		return err
	}
	return room.Disk{Dir: dir, Database: status.Size}.Check(status.Size + room.WALFiles)
}

// restore turns etcdutl's panics and fatal logs, as on a full disk, into errors.
func restore(path string, m Member) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return snapshot.NewV3(zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))).Restore(snapshot.RestoreConfig{
		SnapshotPath: path, Name: m.Name, OutputDataDir: m.DataDir, OutputWALDir: m.WALDir,
		PeerURLs: m.PeerURLs, InitialCluster: m.InitialCluster, InitialClusterToken: m.ClusterToken,
		SkipHashCheck: true, RevisionBump: m.RevisionBump, MarkCompacted: m.RevisionBump > 0,
	})
}
