//go:build e2e

package recover_test

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

func demoWorldOnKine(t *testing.T) *world {
	kine := etcdtest.Connect(t, kinetest.Newest.Serve(t).Endpoint)
	view, err := etcdtest.Open(t, etcdtest.Gunzip(t, demo)).View(t.Context(), 0)
	must(t, err)
	must(t, view.Walk(t.Context(), etcdstore.Prefix("/"), func(kv etcdstore.KeyValue) error {
		const anHour = 3600 // kine's lease is its time to live
		_, err := kine.Client.Put(t.Context(), kv.Key, string(kv.Value), clientv3.WithLease(clientv3.LeaseID(min(kv.Lease, anHour))))
		return err
	}))
	return newWorld(t, kine)
}

// With one transaction for each key, both the number of calls and the time of each run grow several times.
func TestOnKineEveryFault(t *testing.T) { tryEveryFault(t, demoWorldOnKine) }
