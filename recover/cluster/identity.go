package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ReadIdentity is [Index.Identity] without an index. It is empty if kube-system cannot be read.
func ReadIdentity(ctx context.Context, store *registry.Store) types.UID {
	kv, _ := store.Get(ctx, store.Layout.Key(NamespaceRef("kube-system")))
	if kv == nil {
		return ""
	}
	return Read(ctx, store, *kv).UID
}
