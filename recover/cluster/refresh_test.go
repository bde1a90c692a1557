package cluster_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// countingSource counts how real etcd is read.
type countingSource struct {
	etcdstore.Source
	walks, watches int
}

type countingView struct {
	etcdstore.View
	source *countingSource
}

func (s *countingSource) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	view, err := s.Source.View(ctx, revision)
	return countingView{view, s}, err
}

func (v countingView) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	v.source.walks++
	return v.View.Walk(ctx, span, visit)
}

func (v countingView) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	v.source.watches++
	return v.View.History(ctx, span, after, visit)
}

func TestRefreshReadsOnlyWhatItMust(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/registry/namespaces/shop", []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"}}`))
	source := &countingSource{Source: etcd.Live}
	store, err := registry.Open(t.Context(), source, registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	index, err := cluster.Load(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	churn := func() {
		for range 30 {
			name := fmt.Sprint("c", random.IntN(20))
			if key := "/registry/configmaps/shop/" + name; random.IntN(3) == 0 {
				etcd.Delete(key)
			} else {
				etcd.Put(key, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":%q}}`, name))
			}
		}
	}
	flood := func() {
		churn()
		var writers sync.WaitGroup
		for range 20 {
			writers.Go(func() {
				for range etcdstore.MaxWatchRevisions / 20 {
					if _, err := etcd.Client.Put(t.Context(), "/busy", ""); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
	}
	compact := func() {
		churn()
		if _, err := etcd.Client.Compact(t.Context(), etcd.Put("/busy", nil)); err != nil {
			t.Fatal(err)
		}
	}
	summary := func(index *cluster.Index) (lines []string) {
		for _, o := range index.InNamespace("shop") {
			lines = append(lines, fmt.Sprint(o.Key, "@", o.ModRevision))
		}
		return append(lines, fmt.Sprint(index.Store.Revision()))
	}
	for _, step := range []struct {
		name           string
		change         func()
		walks, watches int
	}{
		{"a few changes", churn, 0, 1},
		{"a few more", churn, 0, 1},
		{"a foreign key", func() { etcd.Put("/busy", nil) }, 0, 1},
		{"a long history", flood, 1, 0},
		{"a compaction", compact, 1, 1},
	} {
		step.change()
		source.walks, source.watches = 0, 0
		if index, err = index.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		if source.walks != step.walks || source.watches != step.watches {
			t.Errorf("%s: %d walks and %d watches, want %d and %d", step.name, source.walks, source.watches, step.walks, step.watches)
		}
		fresh, err := cluster.Load(t.Context(), index.Store)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := summary(index), summary(fresh); !slices.Equal(got, want) {
			t.Errorf("%s: refreshed to %v, want %v", step.name, got, want)
		}
	}
}

func TestRefreshAfterLargeWritesReadsInParts(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/registry/namespaces/shop", []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"}}`))
	source := &countingSource{Source: etcd.Live}
	store, err := registry.Open(t.Context(), source, registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	index, err := cluster.Load(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	// Every other key is said to be large, and so is one outside the cluster. The rest are other writers'.
	var want []string
	written := map[string]int{"/foreign": 20 << 20}
	for i := range 20 {
		key := fmt.Sprintf("/registry/configmaps/shop/c%02d", i)
		etcd.Put(key, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"c%02d"}}`, i))
		if want = append(want, key); i%2 == 1 {
			written[key] = 20 << 20
		}
	}
	source.walks, source.watches = 0, 0
	unchanged := index.Get("/registry/namespaces/shop")
	if index, err = index.RefreshAfter(t.Context(), written); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, o := range index.Objects() {
		got = append(got, o.Key)
	}
	if want = append(want, "/registry/namespaces/shop"); !slices.Equal(got, want) || source.walks != 10 || source.watches != 0 {
		t.Errorf("%d walks and %d watches gave %q", source.walks, source.watches, got)
	}
	if index.Get(unchanged.Key) != unchanged {
		t.Error("an object that has not changed was decoded again")
	}
	etcd.Put(want[0], []byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"c00","uid":"new"}}`))
	etcd.Delete(want[1])
	if index, err = index.RefreshAfter(t.Context(), written); err != nil {
		t.Fatal(err)
	}
	if index.Get(want[0]).UID != "new" || index.Get(want[1]) != nil {
		t.Error("the index still has what was changed or deleted")
	}
}
