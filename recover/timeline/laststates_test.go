package timeline

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/internal/clustertest"
)

func TestHistoryAndTheRecordGiveTheSameLastStates(t *testing.T) {
	store := clustertest.Index(t, `
		configmaps/shop/b raw first
		configmaps/shop/b raw second
		configmaps/shop/b deleted
		configmaps/shop/back raw first
		configmaps/shop/back deleted
		configmaps/shop/back raw second
		configmaps/shop/a raw only
		configmaps/shop/a deleted
		secrets/shop/unwanted raw only
		secrets/shop/unwanted deleted`).Store
	record, err := past.Open(t.Context(), past.Options{Head: store.Source, Read: store.Read})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = record.Close() }()
	var got []string
	wanted := func(key string) bool { return strings.Contains(key, "/configmaps/") }
	visit := func(last etcdstore.KeyValue, deletedAt int64) error {
		got = append(got, fmt.Sprintf("%s %s +%d", last.Key, last.Value, deletedAt-last.ModRevision))
		return nil
	}
	if err := DeletedInHistory(t.Context(), store, etcdstore.Span{}, wanted, visit); err != nil {
		t.Fatal(err)
	}
	if err := (&LastStates{Record: record}).Deleted(t.Context(), etcdstore.Span{}, store.Revision(), wanted, visit); err != nil {
		t.Fatal(err)
	}
	if want := []string{"/registry/configmaps/shop/a only +1", "/registry/configmaps/shop/b second +1"}; !slices.Equal(got, slices.Concat(want, want)) {
		t.Errorf("got %q, want %q from each", got, want)
	}
}
