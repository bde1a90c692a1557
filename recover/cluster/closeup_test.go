package cluster_test

import (
	"errors"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

func TestCloseUpOutlastsACompactionOnlyForAnUnchangedObject(t *testing.T) {
	const calm, busy = "/registry/pods/shop/calm", "/registry/pods/shop/busy"
	pod := []byte(`{"apiVersion":"v1","kind":"Pod","spec":{"nodeName":"a"}}`)
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put(calm, pod)
	etcd.Put(busy, pod)
	store, err := registry.Open(t.Context(), etcd.Live, registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	index, err := cluster.Load(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := etcd.Client.Compact(t.Context(), etcd.Put(busy, pod)); err != nil {
		t.Fatal(err)
	}
	if c, err := index.CloseUp(t.Context(), calm); err != nil || c.Pod == nil || c.Pod.Spec.NodeName != "a" {
		t.Errorf("the unchanged pod gives %+v, %v", c, err)
	}
	if _, err := index.CloseUp(t.Context(), busy); !errors.Is(err, etcdstore.ErrCompacted) {
		t.Errorf("the changed pod gives %v", err)
	}
}
