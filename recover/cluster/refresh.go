package cluster

import (
	"context"
	"maps"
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
		// If history cannot be read, the full read below either succeeds or reports the same fault.
		if changed, err := changesSince(ctx, store, x.Store.Revision()); err == nil {
			return x.afterChanges(ctx, store, changed, started)
		}
	}
	return Load(ctx, store)
}

// maxWatchBytes is the most that is worth reading as history. etcd sends a thousand revisions in one message, however large they
// are, and that is held three times over while it is decoded.
const maxWatchBytes = 32 << 20

// RefreshAfter is [Index.Refresh] for a caller that has put values since the index was read. written gives their sizes by key.
// If they add up to more than is worth reading as history, it reads every key again, in parts that each hold few of those values.
func (x *Index) RefreshAfter(ctx context.Context, written map[string]int) (*Index, error) {
	total := 0
	for _, size := range written {
		total += size
	}
	if total <= maxWatchBytes {
		return x.Refresh(ctx)
	}
	store, err := x.Store.At(ctx, 0)
	if err != nil {
		return nil, err
	}
	if store.Revision() < x.Store.Revision() {
		return Load(ctx, store) // etcd was rolled back, so a revision may now stand for another write
	}
	parts := splitBySize(spans(store.Layout), written)
	return registry.StartOver(ctx, store, 0, func(store *registry.Store) (*Index, error) { return load(ctx, store, parts, x) })
}

// splitBySize cuts spans so that each holds about a batch of the values whose sizes are known. etcd limits a page only by its keys.
func splitBySize(whole []etcdstore.Span, sizes map[string]int) (parts []etcdstore.Span) {
	keys := slices.Sorted(maps.Keys(sizes))
	for _, rest := range whole {
		size := 0
		for _, key := range keys {
			if !rest.Contains(key) {
				continue
			}
			if size >= batchBytes {
				parts = append(parts, etcdstore.Span{From: rest.From, To: key})
				rest.From = key
				size = 0
			}
			size += sizes[key]
		}
		parts = append(parts, rest)
	}
	return parts
}

// changesSince gives the newest state of each of the cluster's keys that has changed, or nil for one that is gone.
// It decodes each value as it arrives, so that it never holds them all.
func changesSince(ctx context.Context, store *registry.Store, revision int64) (map[string]*Object, error) {
	changed, watched := map[string]*Object{}, spans(store.Layout)
	return changed, store.History(ctx, etcdstore.Span{}, revision, func(e etcdstore.Event) error {
		switch {
		case !slices.ContainsFunc(watched, func(span etcdstore.Span) bool { return span.Contains(e.Key) }):
			return nil
		case e.Deleted:
			changed[e.Key] = nil
			return nil
		}
		changed[e.Key] = new(Object)
		return changed[e.Key].readWithHistory(ctx, store, e.KeyValue)
	})
}

// afterChanges is the index after some changes in etcd.
func (x *Index) afterChanges(ctx context.Context, store *registry.Store, changed map[string]*Object, pinned time.Time) (_ *Index, err error) {
	if len(changed) == 0 {
		same := *x
		if same.Status, err = store.Source.Status(ctx); err != nil {
			return nil, err
		}
		same.Store = store
		same.Clock = same.readClock(pinned)
		return &same, nil
	}
	next, err := build(ctx, store, x.objectsAfter(changed), pinned)
	if err != nil {
		return nil, err
	}
	next.bootstrap = x.bootstrap
	return next, next.keepValues(ctx, x.values)
}
