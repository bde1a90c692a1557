package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/gofrs/flock"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
)

// ErrBusy means that another run holds the state folder.
var ErrBusy = errors.New("another etcdrescue is making a change")

// State is the folder that holds the audit log and each operation's files.
type State struct {
	Dir  string
	Disk durable.FS
	// Keep is how long the snapshots, evidence and copies that are stored from now on stay. 0 is for ever.
	Keep time.Duration
	// Recipients, if any, are who those are sealed to. Identities open the copies that were sealed.
	Recipients []age.Recipient
	Identities []age.Identity
}

func (s State) recipients() seal.Recipients { return s.Recipients }

// Lock creates the folder, and keeps other runs from changing it until the result is closed. It does not wait.
func (s State) Lock() (io.Closer, error) {
	if err := durable.MkdirAll(s.Disk, filepath.Join(s.Dir, "operations")); err != nil {
		return nil, fmt.Errorf("the state folder %s cannot be used: %w", s.Dir, err)
	}
	lock := flock.New(filepath.Join(s.Dir, "lock"), flock.SetPermissions(0o600))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("the state folder %s cannot be used: %w", s.Dir, err)
	} else if !locked {
		return nil, fmt.Errorf("%w: it holds the lock on %s", ErrBusy, s.Dir)
	}
	return lock, nil
}

// NewOperationID sorts by time, and is short enough to type.
func NewOperationID(now time.Time) string {
	return now.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
}

// OperationDir holds an operation's backup and snapshots.
func (s State) OperationDir(operation string) string {
	return filepath.Join(s.Dir, "operations", filepath.Base(filepath.Clean("/"+operation)))
}

// NewFile creates an operation's folder, and gives the first unused path there of the form STEM-001.EXTENSION.
func (s State) NewFile(operation, stem, extension string) (string, error) {
	dir := s.OperationDir(operation)
	if err := durable.Mkdir(s.Disk, dir); err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		path := filepath.Join(dir, fmt.Sprintf("%s-%03d.%s", stem, n, extension))
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			return path, nil
		} else if err != nil {
			return "", err
		}
	}
}

// KeepSnapshot is [SaveSnapshot] into the folder of an operation.
func (s State) KeepSnapshot(ctx context.Context, owner Owner, server etcdstore.Server, progress func(done, total int64)) (Item, error) {
	extension := "db"
	if len(s.Recipients) > 0 {
		extension += seal.Suffix
	}
	path, err := s.NewFile(owner.Operation, "snapshot", extension)
	if err != nil {
		return Item{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	r, err := s.newReceipt(SnapshotItem, path, owner)
	if err != nil {
		return Item{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	info, err := SaveSnapshot(ctx, s.Disk, server, path, progress, s.Recipients...)
	if err != nil {
		if durable.Absent(path) == nil {
			_ = s.Disk.Remove(r.file) // otherwise it expires, with nothing to remove
		}
		return Item{}, err
	}
	r.Oldest = info.Oldest
	r.Revision = info.Revision
	r.Size = info.Size
	if err := s.writeReceipt(r); err != nil {
		return Item{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	return s.itemOf(r), nil
}

// ReadBackup checks every part of an operation's backup against the audit log, and visits its entries in order.
// They are to be trusted only if it then returns nil.
func (s State) ReadBackup(operation *audit.Operation, visit func(Entry)) error {
	for i, intent := range operation.Intents {
		if intent.Backup == nil {
			continue
		}
		if intent.Part != i+1 {
			return fmt.Errorf("%w: the audit log has lost or reordered a record of operation %s", ErrDamaged, operation.ID)
		}
		path := filepath.Join(s.OperationDir(operation.ID), filepath.Base(intent.Backup.Name))
		if err := ReadPart(path, intent.Backup.SHA256, visit); err != nil {
			return err
		}
	}
	return nil
}

// HasMoreParts reports whether an operation's folder holds parts that the audit log does not list.
func (s State) HasMoreParts(operation *audit.Operation) bool {
	parts, _ := fs.Glob(os.DirFS(s.OperationDir(operation.ID)), "backup-*.jsonl")
	return len(parts) > len(operation.Intents)
}
