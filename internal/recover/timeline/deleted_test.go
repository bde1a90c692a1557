package timeline

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
)

// findIn searches a cluster's history, and also gives the keys of the copies.
func findIn(t *testing.T, writes string, search Search) (keys []string, _ *Found) {
	t.Helper()
	store, record := historyOf(t, writes)
	found, err := FindDeleted(t.Context(), store, record, search)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range found.Copies {
		keys = append(keys, c.Key)
	}
	return keys, found
}

// deletedChain writes ConfigMaps of which each owns the next, and deletes them as the garbage collector would.
// A foreground deletion marks them from the top, and then removes them from the bottom.
func deletedChain(length int, foreground bool) string {
	var creations, marks, removals []string
	for i := range length {
		owner := ""
		if i > 0 {
			owner = fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: link-%d, uid: link-%[1]d}]", i-1)
		}
		creations = append(creations, fmt.Sprintf("configmaps/shop/link-%d {metadata: {%s}}", i, owner))
		if foreground {
			marks = append(marks, fmt.Sprintf("configmaps/shop/link-%d {metadata: {$justDeleted, %s}}", i, owner))
		}
		removals = append(removals, fmt.Sprintf("configmaps/shop/link-%d deleted", i))
	}
	if foreground {
		slices.Reverse(removals)
	}
	return strings.Join(slices.Concat(creations, marks, removals), "\n")
}

func TestADeletedChainIsFoundFromAnyLinkDown(t *testing.T) {
	const length = 9
	link := func(i int) string { return clustertest.Key(fmt.Sprint("configmaps/shop/link-", i)) }
	for _, foreground := range []bool{false, true} {
		for name, c := range map[string]struct {
			afterwards string
			search     Search
			first      int
		}{
			"the top":                   {search: Search{Keys: []string{link(0)}}},
			"a link":                    {search: Search{Keys: []string{link(4)}}, first: 4},
			"a window":                  {search: Search{Namespace: "shop"}},
			"the top's name is taken":   {search: Search{Namespace: "shop"}, afterwards: "configmaps/shop/link-0 {metadata: {uid: other}}", first: length},
			"the top is to be replaced": {search: Search{Namespace: "shop", Replace: true}, afterwards: "configmaps/shop/link-0 {metadata: {uid: other}}"},
		} {
			t.Run(fmt.Sprintf("%s, foreground %t", name, foreground), func(t *testing.T) {
				got, found := findIn(t, deletedChain(length, foreground)+"\n"+c.afterwards, c.search)
				var want []string
				for i := c.first; i < length; i++ {
					want = append(want, link(i))
				}
				if !slices.Equal(got, want) {
					t.Errorf("found %q, want %q", got, want)
				}
				if c.first == length && len(found.Retired) != length {
					t.Errorf("%d of the %d links are said to stay gone", len(found.Retired), length)
				}
			})
		}
	}
}

// A compaction leaves only each key's last write. That of a stuck Namespace is its status, which comes after its content was marked.
func TestTimestampsOrderDeletionsWhoseStartIsCompacted(t *testing.T) {
	namespace := clustertest.Key("namespaces/old")
	got, found := findIn(t, `
		configmaps/old/deleted-before {metadata: {deletionTimestamp: "2030-01-01T10:00:00Z"}}
		configmaps/old/purged {metadata: {deletionTimestamp: "2030-01-01T11:00:05Z"}}
		namespaces/old {metadata: {deletionTimestamp: "2030-01-01T11:00:00Z"}}
		configmaps/old/deleted-before deleted
		configmaps/old/purged deleted
		namespaces/old deleted`, Search{Keys: []string{namespace}})
	if want := []string{clustertest.Key("configmaps/old/purged"), namespace}; !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
	if began := found.Began.Earliest.Format(time.TimeOnly); !found.ByTimestamp || began != "11:00:00" {
		t.Errorf("it began at %s, and ByTimestamp is %t; want the Namespace's deletionTimestamp", began, found.ByTimestamp)
	}
}

func TestTheFirstDeletionOfACycleIsItsRoot(t *testing.T) {
	first := clustertest.Key("configmaps/shop/a")
	_, found := findIn(t, `
		configmaps/shop/a {metadata: {$stuck, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: b, uid: b, controller: true}]}}
		configmaps/shop/b {metadata: {$stuck, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: a, uid: a, controller: true}]}}
		configmaps/shop/b deleted
		configmaps/shop/a deleted`, Search{Keys: []string{first}})
	if len(found.Copies) != 2 || found.Copies[1].Root != first {
		t.Errorf("found %+v, want both, with %s as their root", found.Copies, first)
	}
}
