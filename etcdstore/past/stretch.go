package past

import (
	"maps"
	"slices"
	"sort"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/replay"
)

// stretch is an unbroken run of changes, from a WAL or a delta.
type stretch struct {
	*replay.Result
	origin Origin
	// exact means that no change is missing, and that each has all of its fields.
	exact bool
	// base is the state at After, if that is known, and oldest how far back the base's own history goes.
	base       etcdstore.View
	baseOrigin Origin
	oldest     int64
	// granted has the time to live of the leases that were granted in it.
	granted map[int64]int64
	sampled bool

	indexOnce, sortOnce sync.Once
	byKey               map[string][]int32
	keys                []string
}

// search counts the changes up to a revision.
func (s *stretch) search(revision int64) int {
	return sort.Search(len(s.Changes), func(i int) bool { return s.Changes[i].ModRevision > revision })
}

// covers reports whether the change after a revision is in the stretch.
func (s *stretch) covers(revision int64) bool { return s.After <= revision && revision < s.Until }

func (s *stretch) index() map[string][]int32 {
	s.indexOnce.Do(func() {
		s.byKey = map[string][]int32{}
		for i := range s.Changes {
			s.byKey[s.Changes[i].Key] = append(s.byKey[s.Changes[i].Key], int32(i))
		}
	})
	return s.byKey
}

// around gives a key's last change up to a revision, and its first after that. Either may be nil.
func (s *stretch) around(key string, revision int64) (last, next *replay.Change) {
	own := s.index()[key]
	i := sort.Search(len(own), func(i int) bool { return s.Changes[own[i]].ModRevision > revision })
	if i > 0 {
		last = &s.Changes[own[i-1]]
	}
	if i < len(own) {
		next = &s.Changes[own[i]]
	}
	return last, next
}

// keysIn are the keys in span that it changes, in order.
func (s *stretch) keysIn(span etcdstore.Span) []string {
	s.sortOnce.Do(func() { s.keys = slices.Sorted(maps.Keys(s.index())) })
	from, _ := slices.BinarySearch(s.keys, span.From)
	keys := s.keys[from:]
	return keys[:sort.Search(len(keys), func(i int) bool { return !span.Contains(keys[i]) })]
}
