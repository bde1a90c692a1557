package timeline

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// LastStates reads the last states of deleted keys from a record.
type LastStates struct {
	Record *past.Past
	// Doubt is called for each wanted key whose last state is possibly stale, or lost. It may be nil.
	Doubt func(*past.Copy)
}

// Deleted visits, in key order, the last state of each wanted key that was deleted, and had not been created again by a revision.
func (l *LastStates) Deleted(ctx context.Context, span etcdstore.Span, revision int64, wanted func(key string) bool,
	visit func(last etcdstore.KeyValue, deletedAt int64) error,
) error {
	deletedAt := map[string]int64{}
	_, err := l.Record.Changes(ctx, past.Query{Span: span, Until: revision, AcrossGaps: true}, func(c past.Change) error {
		delete(deletedAt, c.Key)
		if c.Deleted && wanted(c.Key) {
			deletedAt[c.Key] = c.ModRevision
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(deletedAt)) {
		last, err := l.Record.BeforeDeletion(ctx, key, deletedAt[key], func(etcdstore.KeyValue) bool { return false })
		if err != nil {
			return err
		}
		if last.Certainty != past.Exact && l.Doubt != nil {
			l.Doubt(last)
		}
		if last.Certainty == past.Lost {
			continue
		}
		if err := visit(last.KeyValue, deletedAt[key]); err != nil {
			return err
		}
	}
	return nil
}
