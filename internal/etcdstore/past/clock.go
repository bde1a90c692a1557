package past

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"time"
)

// ErrBeforeRecord means that a time is earlier than any that the record has.
var ErrBeforeRecord = errors.New("the record does not reach back that far")

// Moment bounds when a revision was made, by the control plane's clocks. A bound that is not known is zero.
type Moment struct{ Earliest, Latest time.Time }

// Time is the one time to show: the middle, or the only bound that is known.
func (m Moment) Time() time.Time {
	if m.Earliest.IsZero() || m.Latest.IsZero() {
		return cmp.Or(m.Earliest, m.Latest)
	}
	return m.Earliest.Add(m.Latest.Sub(m.Earliest) / 2)
}

// writeDelay is the time allowed for a value to reach etcd after it was given its timestamp.
const writeDelay = time.Second

// stamp is a time that was written at a revision.
type stamp struct {
	revision int64
	time     time.Time
	// heartbeat is the renewal of a control plane's Lease. The others are creation times, cut to whole seconds.
	heartbeat bool
}

// latest is the last time that the stamp may stand for.
func (s stamp) latest() time.Time {
	if s.heartbeat {
		return s.time
	}
	return s.time.Add(time.Second)
}

// clock holds the stamps that have been gathered.
type clock struct {
	gathered []stamp
	// trusted are those that fit together, in order. They are chosen again when more have been gathered.
	trusted []stamp
	stale   bool
	// sightings are times by which a revision had been made, in order. A watch may lag, so they say nothing of how early that was.
	sightings []stamp
	// headFrom and headUntil are the part of the head's history that has been read.
	headFrom, headUntil int64
	// headRead is when that history was read. It is zero unless the head is a running etcd, or a fresh copy of one.
	headRead time.Time
}

func (c *clock) add(s stamp) { c.gathered, c.stale = append(c.gathered, s), true }

func (c *clock) addSighting(s stamp) {
	c.sightings = slices.Insert(c.sightings, c.sightingFrom(s.revision), s)
}

func (c *clock) sightingFrom(revision int64) int {
	return sort.Search(len(c.sightings), func(i int) bool { return c.sightings[i].revision >= revision })
}

// stamps gives the stamps in order, without those that would make time run backwards: from a wrong
// clock, or on an object that was restored with its old time.
func (c *clock) stamps() []stamp {
	if !c.stale {
		return c.trusted
	}
	slices.SortStableFunc(c.gathered, func(a, b stamp) int { return cmp.Compare(a.revision, b.revision) })
	beats := longestRising(slices.DeleteFunc(slices.Clone(c.gathered), func(s stamp) bool { return !s.heartbeat }))
	c.trusted, c.stale = nil, false
	for _, s := range c.gathered {
		switch n := len(c.trusted); {
		case len(beats) > 0 && s == beats[0]:
			c.trusted, beats = append(c.trusted, s), beats[1:]
		case s.heartbeat, n > 0 && !s.time.After(c.trusted[n-1].time), len(beats) > 0 && s.latest().After(beats[0].time):
		default:
			c.trusted = append(c.trusted, s)
		}
	}
	return c.trusted
}

// longestRising is the longest subsequence whose times rise.
func longestRising(stamps []stamp) []stamp {
	// ends[n] is the stamp with the earliest time that ends a subsequence of n+1.
	var ends []int
	before := make([]int, len(stamps))
	for i, s := range stamps {
		n := sort.Search(len(ends), func(n int) bool { return !stamps[ends[n]].time.Before(s.time) })
		if n < len(ends) && stamps[ends[n]].time.Equal(s.time) {
			continue // the same time was written again, and it dates only the first write
		}
		if n > 0 {
			before[i] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, i)
		}
		ends[n] = i
	}
	rising := make([]stamp, len(ends))
	if len(ends) > 0 {
		for n, i := len(ends)-1, ends[len(ends)-1]; n >= 0; n, i = n-1, before[i] {
			rising[n] = stamps[i]
		}
	}
	return rising
}

func (c *clock) momentOf(revision int64) (m Moment) {
	stamps := c.stamps()
	next := sort.Search(len(stamps), func(i int) bool { return stamps[i].revision > revision })
	if next > 0 {
		m.Earliest = stamps[next-1].time
		if stamps[next-1].revision == revision {
			next--
		}
	}
	if next < len(stamps) {
		m.Latest = stamps[next].latest().Add(writeDelay)
	}
	if i := c.sightingFrom(revision); i < len(c.sightings) {
		if seen := c.sightings[i].time; !seen.Before(m.Earliest) && (m.Latest.IsZero() || seen.Before(m.Latest)) {
			m.Latest = seen
		}
	}
	// This machine's clock counts only where it does not contradict the cluster's.
	if revision <= c.headUntil && c.headRead.After(m.Earliest) && (m.Latest.IsZero() || c.headRead.Before(m.Latest)) {
		m.Latest = c.headRead
	}
	return m
}

// revisionsAt bounds the revision that was current at a time. atLeast is 0, and atMost unbounded, where no stamp tells.
func (c *clock) revisionsAt(t time.Time) (atLeast, atMost int64) {
	stamps := c.stamps()
	next := sort.Search(len(stamps), func(i int) bool { return stamps[i].time.After(t) })
	if atMost = unbounded; next < len(stamps) {
		atMost = stamps[next].revision - 1
	}
	for next > 0 && stamps[next-1].latest().After(t) {
		next--
	}
	if next > 0 {
		atLeast = min(stamps[next-1].revision, atMost)
	}
	if seen := sort.Search(len(c.sightings), func(i int) bool { return c.sightings[i].time.After(t) }); seen > 0 {
		atLeast = max(atLeast, min(c.sightings[seen-1].revision, atMost))
	}
	return atLeast, atMost
}
