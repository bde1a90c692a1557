package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Recording reads one history of an archive, up to where that ended when it was opened.
type Recording struct {
	reader *Reader
	tip    string
	// until is guarded by the reader's mutex.
	until int64
}

// Reel is its files, without those that have turned out to be damaged.
func (r *Recording) Reel() *Reel {
	r.reader.mutex.Lock()
	defer r.reader.mutex.Unlock()
	id := fmt.Sprint(r.tip, "@", r.until)
	if r.reader.reels[id] == nil {
		whole := r.reader.catalog.ReelTo(r.tip)
		cut := *whole
		cut.Bases = slices.DeleteFunc(whole.Bases, func(base File) bool { return base.Last > r.until })
		cut.parts, _ = whole.partsOf(0, r.until)
		if n := len(cut.parts) - 1; n >= 0 {
			cut.parts[n].Until = min(cut.parts[n].Until, r.until)
		}
		r.reader.reels[id] = &cut
	}
	return r.reader.reels[id]
}

// CutAfter drops what came after a revision.
func (r *Recording) CutAfter(revision int64) {
	r.reader.mutex.Lock()
	defer r.reader.mutex.Unlock()
	r.until = min(r.until, revision)
}

// read calls attempt again for as long as a file that fails can be given up.
func (r *Recording) read(ctx context.Context, attempt func(*Reel) error) error {
	for {
		err := attempt(r.Reel())
		failure, ofFile := errors.AsType[*fileError](err)
		if !ofFile {
			return err
		}
		if err := r.reader.recover(ctx, failure); err != nil {
			return err
		}
	}
}

func missing(reel *Reel, after, until int64) error {
	return fmt.Errorf("%s: %w, between revisions %d and %d: %w", reel.Path, ErrMissing, after, until, etcdstore.ErrCompacted)
}

// Wants says whether a key's events are worth reading. turn asks about those that create or delete it, and otherwise about the others.
type Wants func(key string, turn bool) bool

// Changes visits the events in a span after one revision, up to another. It may pass over those that wants refuses, which may be nil.
func (r *Recording) Changes(ctx context.Context, span etcdstore.Span, after, until int64, wants Wants, visit func(etcdstore.Event) error) error {
	return r.read(ctx, func(reel *Reel) error {
		parts, whole := reel.partsOf(after, until)
		if !whole {
			return missing(reel, after, until)
		}
		for _, p := range parts {
			x, err := r.reader.index(ctx, p.File)
			if err != nil {
				return err
			}
			end := min(p.Until, until)
			for blocks := x.blocksOf(after, end) & x.blocksWanted(span, wants); blocks != 0; blocks &= blocks - 1 {
				number := bits.TrailingZeros64(uint64(blocks))
				events, err := r.reader.block(ctx, p.File, x, number)
				if err != nil {
					return err
				}
				for _, e := range events {
					if after < e.ModRevision && e.ModRevision <= end && span.Contains(e.Key) {
						if err := errors.Join(ctx.Err(), visit(e)); err != nil {
							return err
						}
					}
				}
				// An attempt that follows must not visit these again.
				after = min(x.blocks[number].until, end)
			}
			after = end
		}
		return nil
	})
}

func (x *index) blocksWanted(span etcdstore.Span, wants Wants) (set blockSet) {
	for _, k := range x.keysIn(span) {
		switch {
		case k.changes&^set == 0:
		case wants == nil || wants(k.key, false):
			set |= k.changes
		case k.turns&^set != 0 && wants(k.key, true):
			set |= k.turns
		}
	}
	return set
}

// LastChange is a key's last event after one revision, up to another, or nil.
func (r *Recording) LastChange(ctx context.Context, key string, after, until int64) (last *etcdstore.Event, _ error) {
	err := r.read(ctx, func(reel *Reel) (err error) {
		last, err = r.lastChange(ctx, reel, key, after, until)
		return err
	})
	return last, err
}

func (r *Recording) lastChange(ctx context.Context, reel *Reel, key string, after, until int64) (*etcdstore.Event, error) {
	parts, whole := reel.partsOf(after, until)
	if !whole {
		return nil, missing(reel, after, until)
	}
	for _, p := range slices.Backward(parts) {
		x, err := r.reader.index(ctx, p.File)
		if err != nil {
			return nil, err
		}
		end := min(p.Until, until)
		for blocks := x.blocksOf(after, end) & x.blocksWanted(etcdstore.Only(key), nil); blocks != 0; {
			number := bits.Len64(uint64(blocks)) - 1
			blocks &^= 1 << number
			events, err := r.reader.block(ctx, p.File, x, number)
			if err != nil {
				return nil, err
			}
			for _, e := range slices.Backward(events) {
				if e.Key == key && after < e.ModRevision && e.ModRevision <= end {
					return &e, nil
				}
			}
		}
	}
	return nil, nil
}

// TickOf dates a revision, and is zero if the recording lacks that. after is the revision of the tick before.
func (r *Recording) TickOf(ctx context.Context, revision int64) (tick Tick, after int64, _ error) {
	err := r.read(ctx, func(reel *Reel) error {
		parts, whole := reel.partsOf(revision-1, revision)
		if !whole {
			return nil
		}
		x, err := r.reader.index(ctx, parts[0].File)
		if err != nil {
			return err
		}
		i := sort.Search(len(x.ticks)-1, func(i int) bool { return x.ticks[i].Revision >= revision })
		if tick, after = x.ticks[i], x.after; i > 0 {
			after = x.ticks[i-1].Revision
		}
		return nil
	})
	return tick, after, err
}

// RevisionsAt bounds the revision that was current at a time. Either bound is 0 where the recording does not tell.
func (r *Recording) RevisionsAt(ctx context.Context, t time.Time) (atLeast, atMost int64, _ error) {
	err := r.read(ctx, func(reel *Reel) error {
		atLeast, atMost = 0, 0
		for _, base := range reel.Bases {
			if !base.Time.After(t) {
				atLeast = base.Last
			}
		}
		for _, p := range reel.parts {
			if !p.Time.After(t) {
				atLeast = max(atLeast, p.Until)
				continue
			}
			x, err := r.reader.index(ctx, p.File)
			if err != nil {
				return err
			}
			after := x.after
			for _, tick := range x.ticks {
				if tick.Earliest.After(t) && after < p.Until {
					atMost = max(after, atLeast)
					return nil
				}
				if after = tick.Revision; !tick.Latest.After(t) {
					atLeast = max(atLeast, min(tick.Revision, p.Until))
				}
			}
		}
		return nil
	})
	return atLeast, atMost, err
}

// Settings gives the base that a revision is read from, for its users and roles, and the time to live of the leases since.
func (r *Recording) Settings(ctx context.Context, revision int64) (file *etcdstore.File, ttls map[int64]int64, _ error) {
	err := r.read(ctx, func(reel *Reel) error {
		base, ok := reel.BaseFor(revision)
		if !ok {
			return missing(reel, 0, revision)
		}
		if err := r.reader.withBase(ctx, base, true, func(opened *etcdstore.File) (err error) {
			file = opened
			ttls, err = opened.Leases()
			return err
		}); err != nil {
			return err
		}
		parts, _ := reel.partsOf(base.First, revision)
		for _, p := range parts {
			x, err := r.reader.index(ctx, p.File)
			if err != nil {
				return err
			}
			maps.Copy(ttls, x.leases)
		}
		return nil
	})
	return file, ttls, err
}
