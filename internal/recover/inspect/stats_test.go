package inspect_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

func TestMeasureSplitsLiveDataFromHistory(t *testing.T) {
	// With many changed keys, their old values are read in another way.
	for _, events := range []int{3, 600} {
		etcd := etcdtest.Start(t, embedded.Options{})
		const busy, gone, quiet = "/registry/pods/a/busy", "/registry/pods/b/gone", "/registry/minions/no1" // 21 bytes each
		putEvents := func() {
			for i := range events {
				etcd.Put(fmt.Sprintf("/registry/events/c/%03d", i), make([]byte, 8)) // 30 bytes with its key
			}
		}
		putEvents()
		etcd.Put(busy, make([]byte, 5000)) // compacted away
		etcd.Put(busy, make([]byte, 79))
		etcd.Put(gone, make([]byte, 179))
		_, err := etcd.Client.Compact(t.Context(), etcd.Put(quiet, make([]byte, 979)), clientv3.WithCompactPhysical())
		check(t, err)
		etcd.Put(busy, make([]byte, 279))
		etcd.Put(busy, make([]byte, 379))
		etcd.Delete(gone)
		putEvents()

		for _, source := range []etcdstore.Source{etcdtest.Open(t, etcd.Save()), etcd.Live} {
			store, err := registry.Open(t.Context(), source, registry.Options{})
			check(t, err)
			stats, err := inspect.Measure(t.Context(), store, 1)
			check(t, err)
			got := map[string]inspect.Usage{}
			for _, g := range append(stats.Resources, stats.Namespaces...) {
				got[g.Name] = g.Usage
			}
			ofEvents := inspect.Usage{Keys: events, Live: int64(30 * events), History: int64(30 * events)}
			want := map[string]inspect.Usage{
				"pods": {Keys: 1, Live: 400, History: 621}, "nodes": {Keys: 1, Live: 1000}, "events": ofEvents,
				"a": {Keys: 1, Live: 400, History: 400}, "b": {History: 221}, "c": ofEvents, "": {Keys: 1, Live: 1000},
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%T: %s", source, diff)
			}
			wantTop := []inspect.Key{{Key: quiet, Live: 1000, Writes: 1}, {Key: busy, Live: 400, History: 400, Writes: 4}}
			if diff := cmp.Diff(wantTop, append(stats.Largest, stats.Rewritten...)); diff != "" {
				t.Errorf("%T: %s", source, diff)
			}
			// A running member counts freed pages only at a later commit.
			if (stats.Free <= 0 && source != etcd.Live) || stats.Overhead <= 0 {
				t.Errorf("%T: %d bytes free and %d of overhead", source, stats.Free, stats.Overhead)
			}
		}
	}
}
