package timeline

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// LastStates reads the last states of deleted keys from the whole record, which reaches back past etcd's compaction.
type LastStates struct {
	Record *past.Past
	// Doubt is called for each wanted key whose last state is possibly stale, or lost. It may be nil.
	Doubt func(*past.Copy)
}

// Deleted visits, in key order, the last state of each wanted key that was deleted, and had not been created again by a revision.
func (l *LastStates) Deleted(ctx context.Context, span etcdstore.Span, revision int64, wanted func(key string) bool,
	visit func(last etcdstore.KeyValue, deletedAt int64) error,
) error {
	replay := func(apply func(etcdstore.Event) error) error {
		_, err := l.Record.Changes(ctx, past.Query{Span: span, Until: revision, AcrossGaps: true}, func(c past.Change) error { return apply(c.Event) })
		return err
	}
	return eachDeletedKey(replay, wanted, func(key string, deletedAt int64) error {
		last, err := l.Record.BeforeDeletion(ctx, key, deletedAt, func(etcdstore.KeyValue) bool { return false })
		if err != nil {
			return err
		}
		if last.Certainty != past.Exact && l.Doubt != nil {
			l.Doubt(last)
		}
		if last.Certainty == past.Lost {
			return nil
		}
		return visit(last.KeyValue, deletedAt)
	})
}

// DeletedInHistory is [LastStates.Deleted] for a store's own history, up to the store's revision. Every state that it gives is exact.
func DeletedInHistory(ctx context.Context, store *registry.Store, span etcdstore.Span, wanted func(key string) bool,
	visit func(last etcdstore.KeyValue, deletedAt int64) error,
) error {
	oldest, err := store.Source.Oldest(ctx)
	if err != nil {
		return err
	}
	replay := func(apply func(etcdstore.Event) error) error { return store.History(ctx, span, oldest, apply) }
	return eachDeletedKey(replay, wanted, func(key string, deletedAt int64) error {
		before, err := store.Source.View(ctx, deletedAt-1)
		if err != nil {
			return err
		}
		last, err := before.Get(ctx, key)
		// A salvaged file can hold a deletion without the value that it removed.
		if err != nil || last == nil {
			return err
		}
		return visit(*last, deletedAt)
	})
}

// eachDeletedKey visits, in key order, the wanted keys whose last event is a deletion. replay gives the events, oldest first.
func eachDeletedKey(replay func(apply func(etcdstore.Event) error) error, wanted func(key string) bool, visit func(key string, deletedAt int64) error) error {
	deletedAt := map[string]int64{}
	err := replay(func(e etcdstore.Event) error {
		if delete(deletedAt, e.Key); e.Deleted && wanted(e.Key) {
			deletedAt[e.Key] = e.ModRevision
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(deletedAt)) {
		if err := visit(key, deletedAt[key]); err != nil {
			return err
		}
	}
	return nil
}
