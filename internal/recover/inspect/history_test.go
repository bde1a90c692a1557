package inspect_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

func TestHistoryStartsWhereCompactionCutOff(t *testing.T) {
	const key = "/registry/example.com/apps/shop/web"
	etcd := etcdtest.Start(t, embedded.Options{})
	put := func(items string) int64 {
		return etcd.Put(key, []byte(`{"apiVersion":"example.com/v1","kind":"App","spec":{"items":[`+items+`]},"metadata":{"managedFields":[
			{"manager":"operator","time":"2025-01-01T00:00:00Z","fieldsV1":{"f:spec":{"f:items":{}}}},
			{"manager":"other","time":"2025-01-01T00:00:00Z","fieldsV1":{"f:status":{}}}]}}`))
	}
	put(``)
	_, err := etcd.Client.Compact(t.Context(), put(`{"name":"b","n":1}`))
	check(t, err)
	put(`{"name":"a"},{"name":"b","n":0}`)
	put(`{"name":"b","n":0},{"name":"a"}`)
	etcd.Put(key, []byte("k8s:enc:aescbc:v1:key1:noise"))

	want := inspect.History{Key: key, Compacted: 3, Revisions: []inspect.Revision{
		{Revision: 3, Version: 2, Action: inspect.Kept},
		{Revision: 4, Version: 3, Action: inspect.Updated, Owner: "operator", Fields: []inspect.Field{
			{Path: "spec.items[name=b].n", Old: int64(1), New: int64(0)},
			{Path: "spec.items[name=a]", New: map[string]any{"name": "a"}},
		}},
		{Revision: 5, Version: 4, Action: inspect.Updated, Owner: "operator", Fields: []inspect.Field{
			{Path: "spec.items (order)", Old: []string{"name=a", "name=b"}, New: []string{"name=b", "name=a"}},
		}},
		{Revision: 6, Version: 5, Action: inspect.Updated, Note: `the new value is opaque: encrypted with aescbc key "key1", and no encryption configuration was given`},
	}}
	for _, source := range []etcdstore.Source{etcd.Live, etcdtest.Open(t, etcd.Save())} {
		store, err := registry.Open(t.Context(), source, registry.Options{})
		check(t, err)
		record, err := timeline.OpenHistory(t.Context(), store)
		check(t, err)
		got, err := inspect.PastHistory(t.Context(), store, record, key, inspect.HistoryOptions{})
		check(t, err)
		check(t, record.Close())
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(inspect.Field{})); diff != "" {
			t.Errorf("%T: %s", source, diff)
		}
	}
}
