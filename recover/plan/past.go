package plan

import (
	"context"
	"fmt"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// LoadPast indexes the source of a [Restore]. It remembers the values that the first plan reads,
// so that a compaction midway cannot leave a restore from live etcd's history half done.
func LoadPast(ctx context.Context, store *registry.Store) (*cluster.Index, error) {
	past := *store
	past.View = &rememberingView{View: store.View}
	index, err := cluster.Load(ctx, &past)
	if err == nil && index.Store.Revision() != store.Revision() {
		return nil, fmt.Errorf("reading revision %d: %w", store.Revision(), etcdstore.ErrCompacted)
	}
	return index, err
}

type rememberingView struct {
	etcdstore.View
	values sync.Map
}

func (v *rememberingView) Get(ctx context.Context, key string) (*etcdstore.KeyValue, error) {
	if known, ok := v.values.Load(key); ok {
		kv, _ := known.(*etcdstore.KeyValue)
		return kv, nil
	}
	kv, err := v.View.Get(ctx, key)
	if err == nil {
		v.values.Store(key, kv)
	}
	return kv, err
}
