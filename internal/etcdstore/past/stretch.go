package past

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"sort"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// stretch is an unbroken run of changes, from a WAL or a delta.
type stretch struct {
	*replay.Result
	*keyIndex
	origin  Origin
	lineage *lineage
	// exact means that no change is missing, and that each has all of its fields.
	exact bool
	// base is the state at After, if that is known, and oldest how far back the base's own history goes.
	base       etcdstore.View
	baseOrigin Origin
	oldest     int64
	// baseRevision is the base's own revision, which is less than After if a restore has bumped it.
	baseRevision int64
	baseLineage  *lineage
	// baseFile is nil for the empty cluster, and for a head that was given. baseDamage is set if it had to be mended.
	baseFile   *database
	baseDamage error
	// baseRivals differ from a base that has no checksum, on keys that are older than the log.
	baseRivals []rival
	// granted has the time to live of the leases that were granted in it.
	granted map[int64]int64
	// sightings are the times at which a watch received its revisions.
	sightings []stamp
	sampled   bool
}

// keyIndex finds a stretch's changes by key. It is built when it is first needed.
type keyIndex struct {
	indexOnce, sortOnce sync.Once
	byKey               map[string][]int32
	keys                []string
}

// with is the stretch with other changes.
func (s *stretch) with(result replay.Result) *stretch {
	changed := *s
	changed.Result, changed.keyIndex = &result, &keyIndex{}
	return &changed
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

// changesIn gives, in order, the changes in a span after one revision and up to another.
func (s *stretch) changesIn(span etcdstore.Span, after, until int64) iter.Seq[*replay.Change] {
	first, end := s.search(after), s.search(until)
	return func(yield func(*replay.Change) bool) {
		if span == etcdstore.Only(span.From) {
			for _, i := range s.index()[span.From] {
				if first <= int(i) && int(i) < end && !yield(&s.Changes[i]) {
					return
				}
			}
			return
		}
		for i := first; i < end; i++ {
			if span.Contains(s.Changes[i].Key) && !yield(&s.Changes[i]) {
				return
			}
		}
	}
}

// settles reports whether a key's last change up to a revision, as around gives it, is surely its state then.
func (s *stretch) settles(last, next *replay.Change, revision int64) bool {
	return last.Proved && revision <= s.Reached && (next == nil || next.Earliest > revision)
}

// putOf is the change that may have made a key's state, or nil.
func (s *stretch) putOf(kv etcdstore.KeyValue) *replay.Change {
	own := s.index()[kv.Key]
	end := sort.Search(len(own), func(i int) bool { return s.Changes[own[i]].Earliest > kv.ModRevision })
	for _, i := range slices.Backward(own[:end]) {
		c := &s.Changes[i]
		if c.Latest < kv.ModRevision {
			break
		}
		// What a put kept from before, or counted from a maybe, is not known for sure.
		if !c.Deleted && (c.ValueLost || isSameWrite(c.KeyValue, kv) || (!c.Proved && bytes.Equal(c.Value, kv.Value))) {
			return c
		}
	}
	return nil
}

// keysIn are the keys in span that it changes, in order.
func (s *stretch) keysIn(span etcdstore.Span) []string {
	s.sortOnce.Do(func() { s.keys = slices.Sorted(maps.Keys(s.index())) })
	from, _ := slices.BinarySearch(s.keys, span.From)
	keys := s.keys[from:]
	return keys[:sort.Search(len(keys), func(i int) bool { return !span.Contains(keys[i]) })]
}
