package recover

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func (r Rescuer) resolveRestore(ctx context.Context, typed plan.Spec) (plan.Request, error) {
	spec, unfinished, err := r.asUnfinished(ctx, typed, nil)
	if err != nil {
		return nil, err
	}
	r.sayTimesKept(unfinished, typed, spec)
	from, err := r.restoreSource(ctx, spec)
	if err != nil {
		return nil, err
	}
	if spec.Revision == 0 && !spec.At.IsZero() {
		if spec.Revision, err = from.RevisionAt(ctx, "--at "+spec.At.Typed, spec.At.Instant); err != nil {
			return nil, err
		}
	}
	store, err := from.Store(ctx, spec.Revision)
	if err != nil {
		return nil, err
	}
	r.announce("reading the source")
	index, err := plan.LoadPast(ctx, store)
	if err != nil {
		return nil, err
	}
	if err := r.checkNotTooLate(ctx, from, index, spec.Targets); err != nil {
		return nil, err
	}
	request := plan.Restore{
		From: index, At: spec.At, Targets: spec.Targets, Selection: spec.Selection,
		Generated: spec.Generated, DropOwners: spec.DropOwners, Fields: spec.Fields, ToNamespace: spec.ToNamespace,
	}
	if from == r.Source {
		request.Paths = spec.From
	} else {
		request.File = spec.From[0]
	}
	return request, nil
}

// restoreSource decides what a restore reads. A lone path is opened as a source by itself, which may be another cluster's,
// unless what was asked for must be looked for in this cluster's whole past.
func (r Rescuer) restoreSource(ctx context.Context, spec plan.Spec) (*source.Source, error) {
	switch {
	case spec.Source == plan.OneSnapshot:
		return r.Source.OpenBeside(ctx, spec.From[0])
	case spec.Source == plan.OwnPast || len(spec.From) != 1 || !spec.At.IsZero():
		return r.Source, nil
	}
	path := spec.From[0]
	folder := isFolder(path) || place.IsRemote(path)
	file, err := r.Source.OpenBeside(ctx, path)
	// A running member's folder, or one of several backups, is not one database.
	notOneDatabase := errors.Is(err, etcdstore.ErrInUse) || errors.Is(err, unpack.ErrSeveral) || errors.Is(err, etcdstore.ErrNotSnapshot)
	if spec.Revision > 0 && folder && notOneDatabase {
		return r.Source, nil
	} else if err != nil {
		return nil, err
	}

	_, err = file.Data.View(ctx, spec.Revision)
	hasWAL := folder || r.Source.Node != nil
	beyond := errors.Is(err, etcdstore.ErrFutureRevision) || (errors.Is(err, etcdstore.ErrCompacted) && hasWAL)
	if !beyond || path == "-" {
		return file, nil
	}
	// The WAL may have the revision, if the file is this cluster's.
	newest, err := file.Store(ctx, 0)
	if err != nil {
		return nil, err
	}
	if cluster.ReadIdentity(ctx, newest) == cluster.ReadIdentity(ctx, r.Store) {
		return r.Source, nil
	}
	return file, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// checkNotTooLate gives a [*plan.TooLateError] if the source is from after a target's deletion began, and reaches back before that.
func (r Rescuer) checkNotTooLate(ctx context.Context, from *source.Source, index *cluster.Index, targets []registry.Target) error {
	doubtful := slices.ContainsFunc(targets, func(target registry.Target) bool {
		key, err := target.Resolve(index.Store.Layout, index.Catalog)
		return err != nil || index.Get(key) == nil || index.Get(key).Deletion != nil
	})
	if !doubtful {
		return nil
	}
	err := from.ReadPast(ctx, func(newest *registry.Store, record *past.Past) error {
		keys, err := served.PastKeys(ctx, index.Store, record, targets)
		if err != nil {
			return err
		}
		// A snapshot at its newest revision is always allowed as a source, even of a namespace that was already terminating in it.
		// The plan then says what the snapshot lacks.
		midPurge := from == r.Source || index.Store.Revision() != newest.Revision()
		return plan.CheckNotTooLate(ctx, index, record, keys, midPurge)
	})
	if late, ok := errors.AsType[*plan.TooLateError](err); ok {
		return late
	}
	// This check only gives advice, so its own errors are dropped. The plan reports a target that is missing.
	return ctx.Err()
}
