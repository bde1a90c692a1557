package plan_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestCancelDeleteListsWhatWasPurged(t *testing.T) {
	const purged = "/registry/configmaps/shop/purged"
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// An embedded etcd keeps its data folder, and so its WAL, in TMPDIR.
	t.Setenv("TMPDIR", t.TempDir())
	etcd := etcdtest.Start(t, embedded.Options{})
	wal, err := filepath.Glob(filepath.Join(os.TempDir(), "*", "data", "member", "wal"))
	succeed(err)
	put := func(key, kind, metadata string) int64 {
		object := `{"apiVersion": "v1", "kind": %q, "metadata": {"name": %q, "uid": %[2]q%s}}`
		return etcd.Put(key, fmt.Appendf(nil, object, kind, filepath.Base(key), metadata))
	}
	const marked = `, "deletionTimestamp": "2030-01-01T11:00:00Z"`
	put("/registry/namespaces/shop", "Namespace", "")
	put("/registry/configmaps/shop/deleted-earlier", "ConfigMap", `, "namespace": "shop"`)
	etcd.Delete("/registry/configmaps/shop/deleted-earlier")
	before := put(purged, "ConfigMap", `, "namespace": "shop"`)
	put("/registry/namespaces/shop", "Namespace", marked)
	etcd.Delete(purged)
	last := put("/registry/namespaces/shop", "Namespace", marked+`, "labels": {"still": "stuck"}`)

	want := func(lost []string, recovery string, paths ...string) {
		t.Helper()
		store, err := registry.Open(t.Context(), etcd.Live, registry.Options{})
		succeed(err)
		index, err := cluster.Load(t.Context(), store)
		succeed(err)
		record, err := past.Open(t.Context(), past.Options{Head: etcd.Live, From: paths, Read: store.Read})
		succeed(err)
		defer func() { succeed(record.Close()) }()
		request := plan.CancelDelete{Targets: key("namespaces/shop"), Paths: paths}
		request.Past = func(context.Context) (*past.Past, error) { return record, nil }
		p, err := plan.Make(t.Context(), index, request, plan.Options{}, plan.Progress{})
		succeed(err)
		if !slices.Equal(p.Lost, lost) || len(p.Recovery) != 1 || !strings.Contains(p.Recovery[0], recovery) {
			t.Errorf("with %q it lost %q and offers %q, want %q and %q", paths, p.Lost, p.Recovery, lost, recovery)
		}
	}
	want([]string{purged}, fmt.Sprint("restore namespace/shop --revision ", before))
	_, err = etcd.Client.Compact(t.Context(), last)
	succeed(err)
	want(nil, "restore namespace/shop --from SNAPSHOT")
	want([]string{purged}, "undelete namespace/shop --from "+wal[0], wal[0])
}
