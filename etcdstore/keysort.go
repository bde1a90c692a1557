package etcdstore

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync"
)

// A group of this many is sorted on another core.
const largeGroup = 1 << 10

// sortItem is an event's place in the log, with the eight bytes of its key that are being compared.
type sortItem struct {
	word  uint64
	event int32
}

// sortByKey orders events by key and then by revision. Keys share long prefixes, so it compares
// them a word at a time, and never looks again at the depth bytes on which all the items agree.
// With slices.SortFunc alone, a get of one pod among 150,000 takes a third longer.
// It adds goroutines to running, and the items are sorted only once the caller has waited for those.
func (t *eventTable) sortByKey(items []sortItem, depth int, running *sync.WaitGroup) {
	for len(items) > 1 {
		longest, alike := 0, true
		for i := range items {
			key := t.at(items[i].event).Key
			items[i].word = wordAt(key, depth)
			longest, alike = max(longest, len(key)), alike && items[i].word == items[0].word
		}
		if longest <= depth {
			// Words are padded with zeros, so only their lengths tell "a" from "a\x00".
			slices.SortFunc(items, func(a, b sortItem) int {
				return cmp.Or(cmp.Compare(len(t.at(a.event).Key), len(t.at(b.event).Key)), cmp.Compare(a.event, b.event))
			})
			return
		}
		if depth += 8; alike {
			continue
		}
		slices.SortFunc(items, func(a, b sortItem) int { return cmp.Compare(a.word, b.word) })
		for len(items) > 0 {
			n := 1
			for n < len(items) && items[n].word == items[0].word {
				n++
			}
			if group := items[:n]; n >= largeGroup {
				agreed := depth
				running.Go(func() { t.sortByKey(group, agreed, running) })
			} else {
				t.sortByKey(group, depth, running)
			}
			items = items[n:]
		}
	}
}

func wordAt(key string, offset int) uint64 {
	var word [8]byte
	if offset+len(word) <= len(key) {
		return binary.BigEndian.Uint64([]byte(key[offset : offset+len(word)]))
	}
	copy(word[:], key[min(offset, len(key)):])
	return binary.BigEndian.Uint64(word[:])
}
