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
			return x.afterEvents(ctx, store, changed, started)
		}
	}
	return Load(ctx, store)
}

// maxWatchBytes is the most that is worth reading as history. etcd sends a thousand revisions in one message, however large they are.
const maxWatchBytes = 128 << 20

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
	parts := splitBySize(spans(store.Layout), written)
	return registry.StartOver(ctx, store, 0, func(store *registry.Store) (*Index, error) { return load(ctx, store, parts) })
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

// afterEvents is the index after some changes in etcd. It decodes only the changed keys.
func (x *Index) afterEvents(ctx context.Context, store *registry.Store, changed map[string]etcdstore.Event, pinned time.Time) (_ *Index, err error) {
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
		objects[key] = nil
		if !e.Deleted {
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
