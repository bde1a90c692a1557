package replay

import "math"

// verdict is an answer that may not be known.
type verdict uint8

const (
	maybe verdict = iota
	yes
	no
)

func certainly(holds bool) verdict {
	if holds {
		return yes
	}
	return no
}

func (v verdict) and(other verdict) verdict {
	switch {
	case v == no || other == no:
		return no
	case v == yes && other == yes:
		return yes
	}
	return maybe
}

func (v verdict) not() verdict {
	if v == maybe {
		return maybe
	}
	return certainly(v == no)
}

// unbounded is above any revision, and low enough that adding one for each entry cannot overflow.
const unbounded = math.MaxInt64 - math.MaxInt32

// bounds is what is known of etcd's revision between the entries. It only ever narrows.
type bounds struct {
	// low[i] and high[i] bound the revision before entry i, and after the entry before it.
	low, high []int64
	// wrote[i] is whether entry i made a revision.
	wrote []verdict

	narrowed, contradiction bool
	contradictedAt          int64
}

func newBounds(entries int, anchors []Anchor) *bounds {
	b := &bounds{low: make([]int64, entries+1), high: make([]int64, entries+1), wrote: make([]verdict, entries)}
	for i := range b.low {
		b.low[i], b.high[i] = 1, unbounded
	}
	for _, anchor := range anchors {
		b.narrow(anchor.Entries, anchor.Revision, anchor.Revision)
	}
	return b
}

// of gives the lowest and the highest revision that an entry can have made, if it made one.
func (b *bounds) of(entry int32) (earliest, latest int64) {
	return b.low[entry] + 1, b.high[entry+1]
}

func (b *bounds) contradict(at int) {
	if !b.contradiction {
		b.contradiction, b.contradictedAt = true, b.low[at]
	}
}

func (b *bounds) narrow(at int, low, high int64) {
	if low > b.high[at] || high < b.low[at] {
		b.contradict(at)
	} else if low > b.low[at] || high < b.high[at] {
		b.low[at], b.high[at], b.narrowed = max(b.low[at], low), min(b.high[at], high), true
	}
}

func (b *bounds) settle(entry int32, wrote verdict) {
	if known := b.wrote[entry]; known == maybe && wrote != maybe {
		b.wrote[entry], b.narrowed = wrote, true
	} else if known != wrote && wrote != maybe {
		b.contradict(int(entry))
	}
}

// step is the fewest and the most revisions that an entry made.
func (b *bounds) step(entry int) (least, most int64) {
	switch b.wrote[entry] {
	case yes:
		return 1, 1
	case no:
		return 0, 0
	}
	return 0, 1
}

func (b *bounds) advance(entry int) {
	least, most := b.step(entry)
	b.narrow(entry+1, b.low[entry]+least, b.high[entry]+most)
}

func (b *bounds) forward() {
	for i := range b.wrote {
		b.advance(i)
	}
}

// propagate spreads what is known in both directions, and decides whether an entry wrote wherever the bounds allow only one answer.
func (b *bounds) propagate() {
	b.forward()
	for i := len(b.wrote) - 1; i >= 0; i-- {
		least, most := b.step(i)
		b.narrow(i, b.low[i+1]-most, b.high[i+1]-least)
		if b.low[i+1] > b.high[i] {
			b.settle(int32(i), yes)
		} else if b.high[i+1] <= b.low[i] {
			b.settle(int32(i), no)
		}
	}
}

// estimate gives the revision at each point if entries wrote wherever they could, as most do.
func (b *bounds) estimate() []int64 {
	revisions := make([]int64, len(b.low))
	revisions[0] = b.low[0]
	for i := range b.wrote {
		_, most := b.step(i)
		// The last round may have raised a lower bound without spreading that to the entries before it.
		revisions[i+1] = max(b.low[i+1], min(revisions[i]+most, b.high[i+1]))
	}
	return revisions
}
