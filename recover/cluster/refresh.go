package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Refresh returns an index of the newest revision. It reads only what changed, unless etcd can no longer tell,
// or so much has changed that reading every key costs etcd less.
func (x *Index) Refresh(ctx context.Context) (*Index, error) {
	started := time.Now()
	store, err := x.Store.At(ctx, 0)
	if err != nil {
		return nil, err
	}
	if behind := store.Revision() - x.Store.Revision(); behind >= 0 && behind <= etcdstore.MaxWatchRevisions {
		// Whatever kept history from being read, a full read either gets past it or reports it.
		if changed, err := changesSince(ctx, store, x.Store.Revision()); err == nil {
			return x.with(ctx, store, changed, started)
		}
	}
	return Load(ctx, store)
}

// changesSince gives the last change of each of the cluster's keys.
func changesSince(ctx context.Context, store *registry.Store, revision int64) (map[string]etcdstore.Event, error) {
	changed, watched := map[string]etcdstore.Event{}, spans(store.Layout)
	return changed, store.History(ctx, etcdstore.Span{}, revision, func(e etcdstore.Event) error {
		if slices.ContainsFunc(watched, func(span etcdstore.Span) bool { return span.Contains(e.Key) }) {
			changed[e.Key] = e
		}
		return nil
	})
}

// with is the index after some changes. It decodes only those.
func (x *Index) with(ctx context.Context, store *registry.Store, changed map[string]etcdstore.Event, pinned time.Time) (_ *Index, err error) {
	if len(changed) == 0 {
		same := *x
		if same.Status, err = store.Source.Status(ctx); err != nil {
			return nil, err
		}
		same.Store = store
		same.Clock = same.readClock(pinned)
		return &same, nil
	}
	objects := make(map[string]*Object, len(changed))
	for key, e := range changed {
		if objects[key] = nil; !e.Deleted {
			objects[key] = new(Object)
			if err := objects[key].readWithHistory(ctx, store, e.KeyValue); err != nil {
				return nil, err
			}
		}
	}
	next, err := build(ctx, store, x.objectsAfter(objects), pinned)
	if err != nil {
		return nil, err
	}
	next.bootstrap = x.bootstrap
	return next, next.keepValues(ctx, x.values)
}
