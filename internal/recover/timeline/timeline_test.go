package timeline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
)

func historyOf(t *testing.T, writes string) (*registry.Store, *past.Past) {
	t.Helper()
	store := clustertest.Index(t, writes).Store
	record, err := OpenHistory(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = record.Close() })
	return store, record
}

// wantEntries compares a timeline with lines of "ACTION KEY", which end in " < KEY" for an entry that has a cause.
func wantEntries(t *testing.T, writes string, options Options, want ...string) {
	t.Helper()
	store, record := historyOf(t, writes)
	timeline, err := Read(t.Context(), store, record, options)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range timeline.Entries {
		line := strings.TrimSuffix(fmt.Sprintf("%s %s < %s", e.Action, e.Key, e.CausedBy), " < ")
		got = append(got, strings.ReplaceAll(line, "/registry/", ""))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyEndpointsThatAControllerKeepsAreChurn(t *testing.T) {
	wantEntries(t, `
		services/specs/shop/web {spec: {selector: {app: web}}}
		services/endpoints/shop/web {}
		services/specs/shop/database {}
		services/endpoints/shop/database {}
		services/endpoints/shop/alone {}
		services/endpoints/shop/lock {metadata: {annotations: {control-plane.alpha.kubernetes.io/leader: a}}}
		services/endpoints/default/kubernetes {}
		services/specs/shop/web deleted
		services/endpoints/shop/web deleted
		services/specs/shop/database deleted
		services/endpoints/shop/database deleted
		services/endpoints/shop/alone deleted
		services/endpoints/shop/lock deleted
		services/endpoints/default/kubernetes deleted`, Options{Deleted: true},
		"deleted services/specs/shop/web",
		"deleted services/specs/shop/database",
		"deleted services/endpoints/shop/database",
		"deleted services/endpoints/shop/alone")
}

func TestAPurgeGoesOnAfterItsDeletionIsCancelled(t *testing.T) {
	const writes = `
		configmaps/shop/early {}
		configmaps/shop/late {}
		namespaces/shop {metadata: {$justDeleted}}
		configmaps/shop/early deleted
		namespaces/shop {}
		configmaps/shop/late deleted`
	wantEntries(t, writes, Options{Deleted: true},
		"terminating namespaces/shop",
		"deleted configmaps/shop/early < namespaces/shop",
		"deleted configmaps/shop/late < namespaces/shop")
	if keys, _ := findIn(t, writes, Search{Keys: []string{clustertest.Key("namespaces/shop")}}); len(keys) != 3 {
		t.Errorf("undelete finds %q, want the same three", keys)
	}
}

func TestKeysListAnObjectAndWhatFollowsFromIt(t *testing.T) {
	wantEntries(t, "configmaps/shop/other {}\nconfigmaps/shop/other deleted\n"+deletedChain(3, false),
		Options{Deleted: true, Keys: []string{clustertest.Key("configmaps/shop/link-1")}},
		"deleted configmaps/shop/link-1 < configmaps/shop/link-0",
		"deleted configmaps/shop/link-2 < configmaps/shop/link-0")
}

func TestNothingAfterUntilRevisionIsListed(t *testing.T) {
	writes := deletedChain(2, false)
	store, _ := historyOf(t, writes)
	wantEntries(t, writes, Options{Deleted: true, UntilRevision: store.Revision() - 1}, "deleted configmaps/shop/link-0")
}

func TestBeforeDeletion(t *testing.T) {
	const marked, whole = "namespaces/old {metadata: {$stuck}}\n", "namespaces/old {}\n"
	for name, c := range map[string]struct {
		writes string
		// back is how many revisions before the newest the answer lies, or 0 if there is none.
		back int64
	}{
		"under way":             {whole + whole + marked + marked, 2},
		"cancelled":             {whole + marked + marked + whole + whole, 4},
		"begun again":           {whole + marked + whole + marked, 1},
		"never deleted":         {whole + whole, 0},
		"marked from its start": {marked + marked, 0},
	} {
		store, record := historyOf(t, c.writes)
		want := int64(0)
		if c.back > 0 {
			want = store.Revision() - c.back
		}
		if got, err := BeforeDeletion(t.Context(), store, record, clustertest.Key("namespaces/old")); got != want || err != nil {
			t.Errorf("%s: got %d and %v, want %d", name, got, err, want)
		}
	}
}

func TestAGapIsAsWideAsItMayBe(t *testing.T) {
	store, record := historyOf(t, `
		leases/kube-system/kube-scheduler {spec: {renewTime: "2026-01-01T10:00:00.000000Z"}}
		configmaps/shop/first {}
		configmaps/shop/second {}
		leases/kube-system/kube-scheduler {spec: {renewTime: "2026-01-01T10:20:00.000000Z"}}`)
	first, err := store.Get(t.Context(), "/registry/configmaps/shop/first")
	if err != nil {
		t.Fatal(err)
	}
	gaps, err := DescribeGaps(t.Context(), record, []past.Gap{{After: first.ModRevision, Until: first.ModRevision + 1}})
	if err != nil || gaps[0].From.Format("15:04") != "10:00" || gaps[0].To.Format("15:04") != "10:20" {
		t.Fatal(gaps, err)
	}
}
