package etcdstore_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

// contractHistory is one event to a revision, from revision 2 on. It also says what every source must answer.
type contractHistory []etcdstore.Event

const contractCompacted = 4

func newContractHistory() (h contractHistory) {
	put := func(key, value string) {
		kv := etcdstore.KeyValue{Key: key, Value: []byte(value), CreateRevision: h.newest() + 1, ModRevision: h.newest() + 1, Version: 1}
		if old := h.at(h.newest(), etcdstore.Only(key)); len(old) > 0 {
			kv.CreateRevision, kv.Version = old[0].CreateRevision, old[0].Version+1
		}
		h = append(h, etcdstore.Event{KeyValue: kv})
	}
	remove := func(key string) {
		h = append(h, etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, ModRevision: h.newest() + 1}, Deleted: true})
	}
	put("/a/old", "first")
	put("/a/old", "second")
	put("/a/twice", "one life")
	put("/a", "a key that is also a prefix")
	put("/a0", "just past /a/")
	remove("/a/twice")
	put("/a/empty", "")
	put("/a/twice", "another life")
	put("/a/Zoë: 名前", "\x00\xff")
	put("/a/gone", "soon")
	for i := range 300 { // more than a page of live etcd's replies
		put(fmt.Sprintf("/many/%03d", i*7%300), fmt.Sprint(i))
	}
	put("unprefixed", "x")
	put("/a/twice", "changed")
	remove("/a/gone")
	return h
}

func (h contractHistory) newest() int64 { return int64(len(h)) + 1 }

func (h contractHistory) at(revision int64, span etcdstore.Span) (kvs []etcdstore.KeyValue) {
	last := map[string]etcdstore.Event{}
	for _, e := range h.between(0, revision, span) {
		last[e.Key] = e
	}
	for _, key := range slices.Sorted(maps.Keys(last)) {
		if !last[key].Deleted {
			kvs = append(kvs, last[key].KeyValue)
		}
	}
	return kvs
}

func (h contractHistory) between(after, revision int64, span etcdstore.Span) (events []etcdstore.Event) {
	for _, e := range h {
		if e.ModRevision > after && e.ModRevision <= revision && e.Key >= span.From && (span.To == "" || e.Key < span.To) {
			events = append(events, e)
		}
	}
	return events
}

func (h contractHistory) intoEtcd(t *testing.T) *etcdtest.Etcd {
	etcd := etcdtest.Start(t, embedded.Options{})
	for _, e := range h {
		if e.Deleted {
			etcd.Delete(e.Key)
		} else {
			etcd.Put(e.Key, e.Value)
		}
	}
	_, err := etcd.Client.Compact(t.Context(), contractCompacted)
	propertyCheck(t, err)
	return etcd
}

func (h contractHistory) intoKine(t *testing.T) etcdstore.Source {
	path := filepath.Join(t.TempDir(), "state.db")
	db := kinetest.Create(t, path)
	db.Exec(`INSERT INTO kine (name, created, prev_revision) VALUES ('compact_rev_key', 1, ?)`, contractCompacted)
	for _, e := range h {
		db.Add(e)
	}
	file, err := kine.Read(t.Context(), path, path)
	propertyCheck(t, err)
	t.Cleanup(func() { propertyCheck(t, file.Close()) })
	return file
}

func TestEverySourceKeepsTheContract(t *testing.T) {
	h := newContractHistory()
	etcd := h.intoEtcd(t)
	for name, source := range map[string]etcdstore.Source{"live": etcd.Live, "snapshot": etcdtest.Open(t, etcd.Save()), "kine": h.intoKine(t)} {
		t.Run(name+"/reads", func(t *testing.T) { h.checkReads(t, source) })
		t.Run(name+"/bounds", func(t *testing.T) { h.checkBounds(t, source) })
		t.Run(name+"/visitors", func(t *testing.T) { checkVisitors(t, source) })
		if status, err := source.Status(t.Context()); err != nil || status.Live() != (name == "live") || status.NoQuorum || status.Size <= 0 {
			t.Errorf("%s has the status %+v, %v", name, status, err)
		}
	}

	pinned, err := etcd.Live.View(t.Context(), 0)
	propertyCheck(t, err)
	etcd.Put("/a/later", nil)
	etcd.Delete("/a/old")
	h.checkView(t, pinned, h.newest())
}

func (h contractHistory) checkReads(t *testing.T, source etcdstore.Source) {
	for asked, want := range map[int64]int64{0: h.newest(), h.newest(): h.newest(), contractCompacted: contractCompacted, 7: 7, 9: 9, 100: 100} {
		view, err := source.View(t.Context(), asked)
		propertyCheck(t, err)
		h.checkView(t, view, want)
	}
}

func appendTo[T any](list *[]T) func(T) error {
	return func(item T) error {
		*list = append(*list, item)
		return nil
	}
}

func (h contractHistory) checkView(t *testing.T, view etcdstore.View, revision int64) {
	same := func(what string, of, want, got any) {
		t.Helper()
		if diff := cmp.Diff(want, got, propertyBytes); diff != "" {
			t.Errorf("%s of %q at revision %d (-want +got):\n%s", what, of, revision, diff)
		}
	}
	same("Revision", "the view", revision, view.Revision())
	for _, span := range []etcdstore.Span{
		{}, etcdstore.Prefix("/a/"), etcdstore.Prefix("/a"), etcdstore.Prefix("/none/"), etcdstore.Prefix("\xff"), etcdstore.Only("/a"),
		{From: "/many/100", To: "/many/200"}, {From: "/many/299"}, {To: "/a/old"},
	} {
		var kvs []etcdstore.KeyValue
		var keys, wantKeys []string
		var events []etcdstore.Event
		propertyCheck(t, errors.Join(view.Walk(t.Context(), span, appendTo(&kvs)), view.Keys(t.Context(), span, appendTo(&keys)),
			view.History(t.Context(), span, contractCompacted, appendTo(&events))))
		for _, kv := range h.at(revision, span) {
			wantKeys = append(wantKeys, kv.Key)
		}
		same("Walk", span, h.at(revision, span), kvs)
		same("Keys", span, wantKeys, keys)
		same("History", span, h.between(contractCompacted, revision, span), events)
	}
	for _, key := range []string{"/a", "/a/", "/a/old", "/a/twice", "/a/gone", "/a/empty", "/a/Zoë: 名前", "/never"} {
		var want *etcdstore.KeyValue
		if kvs := h.at(revision, etcdstore.Only(key)); len(kvs) > 0 {
			want = &kvs[0]
		}
		got, err := view.Get(t.Context(), key)
		propertyCheck(t, err)
		same("Get", key, want, got)
	}
}

func (h contractHistory) checkBounds(t *testing.T, source etcdstore.Source) {
	if oldest, err := source.Oldest(t.Context()); oldest != contractCompacted || err != nil {
		t.Errorf("the oldest revision is %d, %v", oldest, err)
	}
	for revision, want := range map[int64]error{-1: etcdstore.ErrCompacted, contractCompacted - 1: etcdstore.ErrCompacted, h.newest() + 1: etcdstore.ErrFutureRevision} {
		if _, err := source.View(t.Context(), revision); !errors.Is(err, want) {
			t.Errorf("revision %d gives %v, want %v", revision, err, want)
		}
	}
	view, err := source.View(t.Context(), 0)
	propertyCheck(t, err)
	for after, want := range map[int64]error{0: etcdstore.ErrCompacted, contractCompacted - 1: etcdstore.ErrCompacted, h.newest(): nil, h.newest() + 1: nil} {
		var events []etcdstore.Event
		if err := view.History(t.Context(), etcdstore.Span{}, after, appendTo(&events)); !errors.Is(err, want) || len(events) > 0 {
			t.Errorf("history after %d gives %d events and %v, want %v", after, len(events), err, want)
		}
	}
}

func checkVisitors(t *testing.T, source etcdstore.Source) {
	view, err := source.View(t.Context(), 0)
	propertyCheck(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	mine := errors.New("the visitor's own")
	for name, walk := range map[string]func(context.Context, func() error) error{
		"Walk": func(ctx context.Context, visit func() error) error {
			return view.Walk(ctx, etcdstore.Span{}, func(etcdstore.KeyValue) error { return visit() })
		},
		"Keys": func(ctx context.Context, visit func() error) error {
			return view.Keys(ctx, etcdstore.Span{}, func(string) error { return visit() })
		},
		"History": func(ctx context.Context, visit func() error) error {
			return view.History(ctx, etcdstore.Span{}, contractCompacted, func(etcdstore.Event) error { return visit() })
		},
	} {
		for returned, want := range map[error]error{etcdstore.ErrStop: nil, mine: mine} {
			visits := 0
			if err := walk(t.Context(), func() error { visits++; return returned }); !errors.Is(err, want) || visits != 1 {
				t.Errorf("%s went on for %d visits after %q, and gave %v", name, visits, returned, err)
			}
		}
		if err := walk(cancelled, func() error { return nil }); !errors.Is(err, context.Canceled) {
			t.Errorf("%s gives %v when cancelled", name, err)
		}
	}
}
