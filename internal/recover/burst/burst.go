// Package burst finds out whether many objects have just been deleted.
//
// It runs with every scan, so it reads only etcd's own history, and little of that: package timeline has the full account.
package burst

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const (
	// Window is how far back a deletion counts as recent. etcd's history is usually shorter.
	Window = 15 * time.Minute
	// Least is how many objects without an owner make a burst. An object with one goes in the ordinary work of its controller.
	Least = 10

	// watchedRevisions are read change by change. What went before them is found by comparing two lists of keys: etcd loads
	// every value of a history that it sends, and pauses after each thousand revisions.
	watchedRevisions = 1000
	// maxOwnerReads bounds the deleted objects that are read for their owners.
	maxOwnerReads = 200
)

// Burst is the objects that went lately and have not come back, but for those that Kubernetes makes by itself.
type Burst struct {
	// Gone is in key order. Its objects have only a Key and a Ref.
	Gone []*cluster.Object
	// After is a revision from before the first of them went. Since is a time from before that, or zero if nothing tells.
	After int64
	Since time.Time
}

// Find returns nil if there has been no burst.
func Find(ctx context.Context, index *cluster.Index) (*Burst, error) {
	found, err := find(ctx, index)
	if errors.Is(err, etcdstore.ErrCompacted) {
		// History was compacted meanwhile, which will not happen again for minutes.
		return find(ctx, index)
	}
	return found, err
}

func find(ctx context.Context, index *cluster.Index) (*Burst, error) {
	oldest, err := index.Store.Source.Oldest(ctx)
	if err != nil {
		return nil, err
	}
	c := newClock(index)
	start, err := c.revisionAt(ctx, index.Clock.Now.Add(-Window), oldest)
	if err != nil {
		return nil, err
	}
	s := &search{index: index, lastSeen: map[string]int64{}}
	watchFrom := max(start, index.Store.Revision()-watchedRevisions)
	if start < watchFrom {
		if err := s.compareKeys(ctx, start); err != nil {
			return nil, err
		}
	}
	if err := s.watch(ctx, watchFrom); err != nil {
		return nil, err
	}
	b := s.result()
	if many, err := s.isBurst(ctx, b.Gone); !many {
		return nil, err
	}
	b.Since, err = c.timeAt(ctx, b.After)
	return b, err
}

type search struct {
	index *cluster.Index
	// lastSeen has, for each key that is gone, a revision at which it was there.
	lastSeen map[string]int64
}

// anyController stands for the owners of an object that has not been read.
var anyController = []registry.Owner{{Controller: true}}

func (s *search) note(key string, seen int64) {
	ref, isObject := s.index.Store.Layout.Parse(key)
	routine := generated.Routine(ref.Resource, anyController) || ref.Resource == registry.Endpoints || generated.InEveryNamespace(ref)
	if isObject && !routine && s.index.Get(key) == nil {
		s.lastSeen[key] = seen
	}
}

func (s *search) watch(ctx context.Context, after int64) error {
	if after >= s.index.Store.Revision() {
		return nil
	}
	return s.index.Store.History(ctx, etcdstore.Span{}, after, func(e etcdstore.Event) error {
		if e.Deleted {
			s.note(e.Key, e.ModRevision-1)
		}
		return nil
	})
}

func (s *search) compareKeys(ctx context.Context, revision int64) error {
	then, err := s.index.Store.Source.View(ctx, revision)
	if err != nil {
		return err
	}
	for _, span := range spansWithout(s.index.Store.Layout, registry.Events, registry.Pods, registry.ReplicaSets) {
		if err := then.Keys(ctx, span, func(key string) error {
			s.note(key, revision)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// spansWithout covers a layout's keys, but for those of some resources.
func spansWithout(layout registry.Layout, resources ...registry.Resource) (spans []etcdstore.Span) {
	var skipped []string
	for _, resource := range resources {
		skipped = append(skipped, layout.Dirs(resource, "")...)
	}
	slices.Sort(skipped)
	for _, prefix := range layout.Prefixes() {
		rest := etcdstore.Prefix(prefix + "/")
		for _, dir := range skipped {
			if strings.HasPrefix(dir, prefix+"/") {
				spans = append(spans, etcdstore.Span{From: rest.From, To: dir})
				rest.From = etcdstore.Prefix(dir).To
			}
		}
		spans = append(spans, rest)
	}
	return spans
}

func (s *search) result() *Burst {
	b := &Burst{After: s.index.Store.Revision()}
	for _, key := range slices.Sorted(maps.Keys(s.lastSeen)) {
		ref, _ := s.index.Store.Layout.Parse(key)
		b.Gone = append(b.Gone, &cluster.Object{Key: key, Ref: ref})
		b.After = min(b.After, s.lastSeen[key])
	}
	return b
}

func (s *search) isBurst(ctx context.Context, gone []*cluster.Object) (bool, error) {
	if tookContent(gone) {
		return true, nil
	}
	if len(gone) < Least {
		return false, nil
	}
	// A large number is sampled evenly, and each that is read then stands for the same share.
	share := (len(gone) + maxOwnerReads - 1) / maxOwnerReads
	unowned := 0
	for i := 0; i < len(gone) && unowned < Least; i += share {
		last, err := readAt(ctx, s.index.Store, gone[i].Key, s.lastSeen[gone[i].Key])
		if err != nil {
			return false, err
		}
		if last != nil && len(last.Owners) == 0 {
			unowned += share
		}
	}
	return unowned >= Least, nil
}

// tookContent reports whether a Namespace or CRD went, with anything that was in it.
func tookContent(gone []*cluster.Object) bool {
	went := map[registry.Ref]bool{}
	for _, o := range gone {
		went[o.Ref] = true
	}
	return slices.ContainsFunc(gone, func(o *cluster.Object) bool {
		return went[cluster.NamespaceRef(o.Namespace)] || went[cluster.DefinitionRef(o.Resource)]
	})
}

// readAt is nil for a key that was absent.
func readAt(ctx context.Context, store *registry.Store, key string, revision int64) (*cluster.Object, error) {
	view, err := store.Source.View(ctx, revision)
	if err != nil {
		return nil, err
	}
	kv, err := view.Get(ctx, key)
	if kv == nil {
		return nil, err
	}
	return cluster.Read(ctx, store, *kv), nil
}
