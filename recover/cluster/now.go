package cluster

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Now gives the [Clock.Now] that an index of the store would have, without making one.
// It reads every key only if the control plane has no Lease.
func Now(ctx context.Context, store *registry.Store) (time.Time, error) {
	status, err := store.Source.Status(ctx)
	if err != nil || status.Live() {
		return time.Now().UTC(), err
	}
	var leases []*Object
	err = store.Walk(ctx, etcdstore.Prefix(store.Layout.Dirs(registry.Leases, metav1.NamespaceSystem)[0]), func(kv etcdstore.KeyValue) error {
		leases = append(leases, Read(ctx, store, kv))
		return nil
	})
	if err != nil {
		return time.Time{}, err
	}
	index, err := build(ctx, store, leases, time.Time{})
	if err == nil && index.Clock.Estimated {
		index, err = Load(ctx, store)
	}
	if errors.Is(err, ErrNoKeys) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	return index.Clock.Now, nil
}
