package plan_test

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestKeptCopiesMeetANewSearch(t *testing.T) {
	const gone, taken = "/registry/configmaps/shop/gone", "/registry/configmaps/shop/taken"
	store := clustertest.Index(t, "configmaps/shop/taken {}").Store
	copyOf := func(key string, revision int64, dying bool) []timeline.Copy {
		kv := etcdstore.KeyValue{Key: key, ModRevision: revision}
		return []timeline.Copy{{Copy: past.Copy{KeyValue: kv, Dying: dying}, Root: key}}
	}
	for name, test := range map[string]struct {
		kept  string
		fresh timeline.Found
		// want is the revision of the copy that returns, or 0 for none.
		want int64
	}{
		"the record has lost it":           {gone, timeline.Found{Lost: []string{gone}}, 5},
		"only an older copy is left":       {gone, timeline.Found{Copies: copyOf(gone, 3, false)}, 5},
		"only a dying copy is left":        {gone, timeline.Found{Copies: copyOf(gone, 6, true)}, 5},
		"its start is no longer on record": {gone, timeline.Found{Retired: map[string]string{gone: "too early"}}, 5},
		"it came back and went again":      {gone, timeline.Found{Copies: copyOf(gone, 9, false)}, 9},
		"a later object has its name":      {taken, timeline.Found{Retired: map[string]string{taken: "taken"}}, 0},
	} {
		kept, err := plan.Undelete{Found: &timeline.Found{Copies: copyOf(test.kept, 5, false)}}.EncodeCopies()
		if err != nil {
			t.Fatal(err)
		}
		merged, err := plan.WithKeptCopies(t.Context(), store, test.fresh, kept)
		if err != nil {
			t.Fatal(err)
		}
		var got int64
		if len(merged.Copies) > 0 {
			got = merged.Copies[0].ModRevision
		}
		if got != test.want || len(merged.Copies)+len(merged.Lost)+len(merged.Retired) != 1 {
			t.Errorf("%s: got %+v, want revision %d", name, merged, test.want)
		}
	}
}

func TestAKeptCopyStaysUnproved(t *testing.T) {
	const gone = "/registry/configmaps/shop/gone"
	kv, err := clustertest.Index(t, "configmaps/shop/gone {}").Store.Get(t.Context(), gone)
	if err != nil {
		t.Fatal(err)
	}
	unproved := timeline.Copy{Copy: past.Copy{KeyValue: *kv, Certainty: past.Unproved}, Root: gone}
	kept, err := plan.Undelete{Found: &timeline.Found{Copies: []timeline.Copy{unproved}}}.EncodeCopies()
	if err != nil {
		t.Fatal(err)
	}
	now := clustertest.Index(t, "namespaces/shop {}")
	found, err := plan.WithKeptCopies(t.Context(), now.Store, timeline.Found{}, kept)
	if err != nil {
		t.Fatal(err)
	}
	request, err := plan.NewUndelete(t.Context(), now.Store, timeline.Search{Keys: []string{gone}}, found)
	if err != nil {
		t.Fatal(err)
	}
	if got := outcome(t, now, request, plan.Options{}); got != string(plan.OtherCluster) {
		t.Errorf("got %q", got)
	}
}
