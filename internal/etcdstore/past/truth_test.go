package past_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var sameBytes = cmp.Comparer(bytes.Equal)

// truth is every change that a real etcd has reported to a watch.
type truth struct {
	t      testing.TB
	events []etcdstore.Event
	newest int64
}

// catchUp must be called before each compaction.
func (tr *truth) catchUp(m *membertest.Member) {
	tr.t.Helper()
	// A request may be lost while members elect a leader.
	var err error
	for range 20 {
		var view etcdstore.View
		var events []etcdstore.Event
		if view, err = m.Live.View(tr.t.Context(), 0); err == nil {
			err = view.History(tr.t.Context(), etcdstore.Span{}, tr.newest, func(e etcdstore.Event) error {
				events = append(events, e)
				return nil
			})
		}
		if err == nil {
			tr.events, tr.newest = append(tr.events, events...), max(tr.newest, view.Revision())
			return
		}
	}
	tr.t.Fatal(err)
}

// forget compacts all history, and defragments, so that the database has no trace of it.
func (tr *truth) forget(m *membertest.Member) {
	tr.t.Helper()
	tr.catchUp(m)
	_, err := m.Client.Compact(tr.t.Context(), tr.newest, clientv3.WithCompactPhysical())
	must(tr.t, err)
	_, err = m.Client.Defragment(tr.t.Context(), m.Client.Endpoints()[0])
	must(tr.t, err)
}

func (tr *truth) at(revision int64) map[string]etcdstore.KeyValue {
	state := map[string]etcdstore.KeyValue{}
	tr.apply(state, 0, revision)
	return state
}

func (tr *truth) apply(state map[string]etcdstore.KeyValue, after, until int64) {
	for _, e := range tr.events {
		if e.ModRevision <= after || e.ModRevision > until {
			continue
		}
		if state[e.Key] = e.KeyValue; e.Deleted {
			delete(state, e.Key)
		}
	}
}

func dump(t testing.TB, view etcdstore.View) (kvs []etcdstore.KeyValue) {
	t.Helper()
	must(t, view.Walk(context.Background(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		kvs = append(kvs, kv)
		return nil
	}))
	return kvs
}

func sameKV(a, b etcdstore.KeyValue) bool {
	return a.Key == b.Key && bytes.Equal(a.Value, b.Value) && a.ModRevision == b.ModRevision && a.Lease == b.Lease &&
		a.CreateRevision == b.CreateRevision && a.Version == b.Version
}

// matches lets got leave out the numbers that may be unknown.
func matches(got, want etcdstore.KeyValue) bool {
	if got.CreateRevision == 0 {
		want.CreateRevision = 0
	}
	if got.Version == 0 {
		want.Version = 0
	}
	return sameKV(got, want)
}

func (tr *truth) checkView(t testing.TB, view etcdstore.View) {
	t.Helper()
	state := tr.at(view.Revision())
	want := slices.SortedFunc(maps.Values(state), func(a, b etcdstore.KeyValue) int { return strings.Compare(a.Key, b.Key) })
	if got := dump(t, view); !slices.EqualFunc(got, want, sameKV) {
		t.Fatalf("revision %d (-want +got):\n%s", view.Revision(), cmp.Diff(want, got, sameBytes))
	}
}

// checkExact wants every view and every change from a revision on.
func (tr *truth) checkExact(t testing.TB, p *past.Past, from int64) {
	t.Helper()
	for revision := from; revision <= tr.newest; revision++ {
		view, err := p.View(t.Context(), revision)
		if err != nil {
			t.Fatalf("revision %d: %v; notes: %v", revision, err, p.Notes())
		}
		tr.checkView(t, view)
	}
	var got []etcdstore.Event
	gaps, err := p.Changes(t.Context(), past.Query{After: from, Until: tr.newest}, func(c past.Change) error {
		if got = append(got, c.Event); !c.Proved {
			t.Errorf("%s at %d is not proved", c.Key, c.ModRevision)
		}
		return nil
	})
	want := slices.DeleteFunc(slices.Clone(tr.events), func(e etcdstore.Event) bool { return e.ModRevision <= from })
	if err != nil || len(gaps) > 0 || !slices.EqualFunc(got, want, func(a, b etcdstore.Event) bool { return a.Deleted == b.Deleted && sameKV(a.KeyValue, b.KeyValue) }) {
		t.Fatalf("changes: %v, gaps %v (-want +got):\n%s", err, gaps, cmp.Diff(want, got, sameBytes))
	}
}

// tally is how much of the truth a record gave.
type tally struct {
	proved, unproved, exact, stale, lost int
	gaps                                 []past.Gap
}

// checkHonest wants nothing to be called proved or exact that is not.
func (tr *truth) checkHonest(t testing.TB, p *past.Past) (n tally) {
	t.Helper()
	var err error
	listed := map[string]bool{}
	n.gaps, err = p.Changes(t.Context(), past.Query{AcrossGaps: true}, func(c past.Change) error {
		if listed[fmt.Sprint(c.Key, c.Deleted, string(c.Value))] = true; !c.Proved {
			n.unproved++
		} else if n.proved++; !slices.ContainsFunc(tr.events, func(e etcdstore.Event) bool {
			return e.ModRevision == c.ModRevision && e.Deleted == c.Deleted && matches(c.KeyValue, e.KeyValue) && (!c.Created || e.Version == 1)
		}) {
			t.Errorf("%+v is called proved, and did not happen", c)
		}
		return nil
	})
	must(t, err)
	// Outside the gaps no put is missing. A deletion may be, if it was the end of a lease from before the log.
	newest, err := p.Reconstruct(t.Context(), 0)
	for _, e := range tr.events {
		inGap := slices.ContainsFunc(n.gaps, func(gap past.Gap) bool { return gap.After < e.ModRevision && e.ModRevision <= gap.Until })
		if err == nil && e.ModRevision <= newest.Revision() && !inGap && !e.Deleted && !listed[fmt.Sprint(e.Key, false, string(e.Value))] && !listed[fmt.Sprint(e.Key, false, "")] {
			t.Errorf("the put of %s at revision %d is neither listed nor in the gaps %v", e.Key, e.ModRevision, n.gaps)
		}
	}
	// A copy can be wrong only where its key changes, so each change is looked at from both sides.
	var revision int64
	before, after := tr.at(1), tr.at(1)
	for _, e := range tr.events {
		if e.ModRevision != revision {
			revision, before, after = e.ModRevision, after, maps.Clone(after)
			tr.apply(after, revision-1, revision)
		}
		tr.checkCopy(t, p, e.Key, revision-1, before, &n)
		tr.checkCopy(t, p, e.Key, revision, after, &tally{})
	}
	for revision := int64(1); revision <= tr.newest; revision += 1 + tr.newest/25 {
		tr.checkReconstruction(t, p, revision)
	}
	return n
}

func (tr *truth) checkCopy(t testing.TB, p *past.Past, key string, revision int64, state map[string]etcdstore.KeyValue, n *tally) {
	t.Helper()
	found, err := p.Copy(t.Context(), key, revision)
	must(t, err)
	switch want := state[key]; {
	case found == nil:
	case found.Certainty == past.Lost:
		n.lost++
	case found.Certainty == past.PossiblyStale, found.Certainty == past.Unproved:
		n.stale++
	default:
		if n.exact++; !matches(found.KeyValue, want) {
			t.Errorf("at revision %d, %s of revision %d from %s is called exact, and the truth is of %d", revision, key, found.ModRevision, found.Origin, want.ModRevision)
		}
	}
}

func (tr *truth) checkReconstruction(t testing.TB, p *past.Past, revision int64) {
	t.Helper()
	r, err := p.Reconstruct(t.Context(), revision)
	if errors.Is(err, past.ErrGap) || errors.Is(err, etcdstore.ErrFutureRevision) {
		return
	}
	must(t, err)
	if r.Exact {
		tr.checkView(t, r)
	} else if _, err := p.View(t.Context(), revision); !errors.Is(err, past.ErrGap) {
		t.Errorf("revision %d is not exact, and View gives %v", revision, err)
	}
	state := tr.at(revision)
	for _, kv := range dump(t, r) {
		if !slices.Contains(r.Stale, kv.Key) && !matches(kv, state[kv.Key]) {
			t.Errorf("revision %d has %+v without a doubt, and the truth is %+v", revision, kv, state[kv.Key])
		}
	}
}

func open(t testing.TB, head etcdstore.Source, from ...string) *past.Past {
	t.Helper()
	p, err := past.Open(t.Context(), past.Options{Head: head, From: from})
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}
