package boltfile

import (
	"bytes"
	"slices"
	"sort"
)

// Hole is a part of a tree that could not be read: the keys from From up to To. A nil bound is open.
type Hole struct {
	From, To []byte
	Cause    error
}

// InAny gives a test for whether a key lies in any of the holes, which may overlap and come in any order.
// The test is a binary search, as a large file that was cut short has a hole for each page that it lost.
func InAny(holes []Hole) func(key []byte) bool {
	holes = slices.Clone(holes)
	slices.SortFunc(holes, func(a, b Hole) int { return bytes.Compare(a.From, b.From) })
	// Each hole is stretched to the furthest end so far, so that one look-up covers all that start earlier.
	for i := 1; i < len(holes); i++ {
		if earlier := holes[i-1]; holes[i].To != nil && earlier.endsAfter(holes[i].To) {
			holes[i].To = earlier.To
		}
	}
	return func(key []byte) bool {
		i := sort.Search(len(holes), func(i int) bool { return bytes.Compare(holes[i].From, key) > 0 })
		return i > 0 && holes[i-1].endsAfter(key)
	}
}

func (h Hole) endsAfter(key []byte) bool { return h.To == nil || bytes.Compare(key, h.To) < 0 }
