package timeline

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// OpenHistory opens a record of nothing but a store's own history. It reads no file. The caller closes it.
func OpenHistory(ctx context.Context, store *registry.Store) (*past.Past, error) {
	return past.Open(ctx, past.Options{Head: store.Source, Read: store.Read})
}

// BeforeDeletion gives the last revision before the newest deletion of an object that still exists: one that is under way, or
// was cancelled. It is 0 if the record does not reach back to the write that began the deletion.
//
// Unlike [FindDeleted] it reads single revisions of one key, which costs live etcd next to nothing.
func BeforeDeletion(ctx context.Context, store *registry.Store, record *past.Past, key string) (int64, error) {
	f := finder{store, record}
	marked, err := f.lastMarked(ctx, key)
	if marked == 0 {
		return 0, err
	}
	d := &deletion{key: key, end: marked + 1, began: marked, earliest: marked}
	if err := f.load(ctx, d); err != nil {
		return 0, err
	}
	if d.copy.Certainty != past.Exact || d.copy.Dying {
		return 0, nil
	}
	return d.began - 1, nil
}

// lastMarked gives the revision of an object's last write with a deletionTimestamp, or 0 if none is on record.
func (f finder) lastMarked(ctx context.Context, key string) (int64, error) {
	revision := f.store.Revision()
	for {
		state, err := f.record.Copy(ctx, key, revision)
		if err != nil || state == nil || state.Certainty != past.Exact {
			return 0, err
		}
		if cluster.Read(ctx, f.store, state.KeyValue).Deletion != nil {
			return state.ModRevision, nil
		}
		revision = state.ModRevision - 1
	}
}
