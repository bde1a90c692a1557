package record

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

// Pruning says what to remove from an archive, besides the files that merged ones have replaced.
type Pruning struct {
	// Cutoff is how far back the archive must still reach. Zero keeps all.
	Cutoff time.Time
	// AsRecorded takes the cutoff from the --keep that its recorders were given instead.
	AsRecorded bool
	DryRun     bool
}

// Prune trims the archive at root. It lists what it has removed even if it fails.
func Prune(ctx context.Context, access *place.Access, root string, pruning Pruning) ([]backup.Pruned, error) {
	catalog, err := archive.List(ctx, access, root)
	if err != nil {
		return nil, err
	}
	if keep := catalog.Keep(); pruning.AsRecorded && keep > 0 {
		pruning.Cutoff = time.Now().Add(-keep)
	}
	return pruning.apply(ctx, access, catalog)
}

func (p Pruning) apply(ctx context.Context, access *place.Access, catalog *archive.Catalog) ([]backup.Pruned, error) {
	pruned := []backup.Pruned{}
	for _, file := range catalog.Unneeded(p.Cutoff) {
		if !p.DryRun {
			if err := access.Remove(ctx, file.Path); err != nil {
				return pruned, err
			}
			if filepath.Base(file.Path) == archive.RunFile && !place.IsBucket(file.Path) {
				_ = os.Remove(filepath.Dir(file.Path)) // it stays if someone has put a file of their own in it
			}
		}
		pruned = append(pruned, backup.Pruned{Path: file.Path, Size: file.Size})
	}
	return pruned, nil
}

// keepTidy prunes the archive, and looks out for files that it has lost.
func (r *recorder) keepTidy(ctx context.Context) {
	failures := complaint{warn: r.Warn}
	saidDenied := false
	for wait := 2 * r.Pace.Flush; pause.For(ctx, wait); wait = r.Pace.Merge {
		switch err := r.tidy(ctx); {
		case err == nil, ctx.Err() != nil:
		case !errors.Is(err, place.ErrDenied) || r.Keep > 0:
			failures.report(fmt.Errorf("the archive cannot be trimmed: %w", cause(err)))
		case !saidDenied:
			r.Note("the credentials may not list or delete, so small files stay beside those that they were merged into")
			saidDenied = true
		}
	}
}

func (r *recorder) tidy(ctx context.Context) error {
	before := r.progress.snapshot()
	catalog, err := archive.List(ctx, r.Access, r.root)
	if err != nil {
		return err
	}
	// A base that is newer than what has been stored may be on its way, and mends all.
	stored := before.stored
	if stored.Run != "" && before.baseRevision <= stored.Revision && !catalog.ReelTo(stored.Run).CanView(stored.Revision) && !r.hasBaseWaiting(ctx) {
		r.Warn(fmt.Sprintf("the archive has lost a file that revision %d needs, so a new base is taken", stored.Revision))
		r.progress.wantBase(before.baseTime)
	}
	var pruning Pruning
	if r.Keep > 0 {
		pruning.Cutoff = time.Now().Add(-r.Keep)
	}
	_, err = pruning.apply(ctx, r.Access, catalog)
	return err
}

func (r *recorder) hasBaseWaiting(ctx context.Context) bool {
	if !r.isSpooled() {
		return false
	}
	w, _ := r.spooled(ctx) // the shipper reports a spool that cannot be read
	return len(w.bases) > 0
}
