package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
)

// Pruned is a file, or a folder of evidence, that is no longer needed.
type Pruned struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// Pruning says what to remove. The zero value removes what has expired.
type Pruning struct {
	// Before, if set, removes what was stored before then instead, whenever it expires and whichever release stored it.
	Before time.Time
	// Spare lists paths that are being read, and SpareCopies the SHA-256 of such copies.
	Spare, SpareCopies []string
	DryRun             bool
	// Reason goes into the audit log.
	Reason string
	// Warn is told of receipts that cannot be read. It may be nil.
	Warn func(text string)
}

func (p Pruning) takes(h *holding) bool {
	if h.Held || overlapsAny(h.Path, p.Spare) || h.isCopies(p.SpareCopies) {
		return false
	}
	if p.Before.IsZero() {
		return !h.Expires.IsZero() && h.Expires.Before(time.Now())
	}
	return h.Time.Before(p.Before) && !slices.ContainsFunc(h.receipts, func(r *receipt) bool { return !r.Time.Before(p.Before) })
}

// Prune removes snapshots, evidence and copies, and the half-written files of runs that died, and records that in the audit log.
// It keeps all that an unfinished operation may need, and never touches a key backup or the log.
func (s State) Prune(ctx context.Context, p Pruning) ([]Pruned, error) {
	lock, err := s.Lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	log, err := audit.Read(s.Dir)
	if err != nil {
		return nil, err
	}
	return s.PruneLocked(ctx, log, p)
}

// PruneLocked is [State.Prune] for a caller that holds [State.Lock], and has read the log since.
func (s State) PruneLocked(ctx context.Context, log *audit.Log, p Pruning) ([]Pruned, error) {
	pruned := []Pruned{}
	holdings, partial, err := s.prunable(log, p)
	if err != nil || len(holdings)+len(partial) == 0 {
		return pruned, err
	}
	// A plan may be being saved, so what is to go is settled only under the lock.
	lock, err := s.lockItems(ctx)
	if err != nil {
		return pruned, err
	}
	defer func() { _ = lock.Close() }()
	p.Warn = nil
	if holdings, partial, err = s.prunable(log, p); err != nil {
		return pruned, err
	}
	var removed []*holding
	for _, h := range slices.Concat(holdings, partial) {
		if !p.DryRun {
			if err = cmp.Or(ctx.Err(), removeAll(s.Disk, h.Path)); err != nil {
				break
			}
		}
		if h.exists {
			pruned = append(pruned, Pruned{h.Path, h.Size})
		}
		if !slices.Contains(partial, h) {
			removed = append(removed, h)
		}
	}
	if p.DryRun || len(removed) == 0 {
		return pruned, err
	}
	return pruned, errors.Join(err, s.recordRemoved(log, p.Reason, removed))
}

func (s State) prunable(log *audit.Log, p Pruning) (holdings, partial []*holding, _ error) {
	holdings, unreadable, err := s.holdings(log)
	if err != nil {
		return nil, nil, err
	}
	for _, failure := range unreadable {
		if p.Warn != nil {
			p.Warn(failure.Error())
		}
	}
	for _, pattern := range []string{"operations/*/*.partial", "copies/*.partial", "receipts/*.partial"} {
		paths, err := s.glob(pattern)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range paths {
			partial = append(partial, &holding{Item: Item{Path: path, Size: sizeOf(path)}, exists: true})
		}
	}
	return slices.DeleteFunc(holdings, func(h *holding) bool { return !p.takes(h) }), partial, nil
}

// recordRemoved removes the receipts last, so that the next prune records what a crash kept this one from recording.
func (s State) recordRemoved(log *audit.Log, reason string, removed []*holding) error {
	record := audit.NewRecord(audit.Outcome, NewOperationID(time.Now()), []string{"snapshot", "prune"}, reason)
	record.Status = audit.Done
	for _, h := range removed {
		relative, _ := filepath.Rel(s.Dir, h.Path)
		record.Removed = append(record.Removed, relative)
	}
	if err := log.Append(s.Disk, record); err != nil {
		return fmt.Errorf("files were removed, but that could not be recorded: %w", err)
	}
	for _, h := range removed {
		for _, r := range h.receipts {
			if err := s.Disk.Remove(r.file); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeAll removes a file or a tree durably, so that nothing outlasts its receipt. It follows no link.
func removeAll(disk durable.FS, root string) error {
	if _, err := os.Lstat(root); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var paths []string
	if err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}); err != nil {
		return err
	}
	for _, path := range slices.Backward(paths) {
		if err := disk.Remove(path); err != nil {
			return err
		}
	}
	return disk.SyncDir(filepath.Dir(root))
}
