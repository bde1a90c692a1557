package timeline

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

func TestLastStatesAreOfWantedKeysThatStayedDeleted(t *testing.T) {
	store, record := historyOf(t, `
		configmaps/shop/b raw first
		configmaps/shop/b raw second
		configmaps/shop/b deleted
		configmaps/shop/back raw first
		configmaps/shop/back deleted
		configmaps/shop/back raw second
		configmaps/shop/a raw only
		configmaps/shop/a deleted
		secrets/shop/unwanted raw only
		secrets/shop/unwanted deleted`)
	var got []string
	wanted := func(key string) bool { return strings.Contains(key, "/configmaps/") }
	visit := func(last etcdstore.KeyValue, deletedAt int64) error {
		got = append(got, fmt.Sprintf("%s %s +%d", last.Key, last.Value, deletedAt-last.ModRevision))
		return nil
	}
	if err := (&LastStates{Record: record}).Deleted(t.Context(), etcdstore.Span{}, store.Revision(), wanted, visit); err != nil {
		t.Fatal(err)
	}
	if want := []string{"/registry/configmaps/shop/a only +1", "/registry/configmaps/shop/b second +1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
