package archive

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/bits"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// View is the whole cluster at a revision that is [Reel.Viewable]. It fetches nothing until it is read.
func (r *Recording) View(revision int64) etcdstore.View {
	return &view{recording: r, revision: revision}
}

// view is a base with the events since on top.
type view struct {
	recording *Recording
	revision  int64

	mutex sync.Mutex
	// changed are the keys that differ from the base of located, in order. A walk finds them.
	changed []*change
	located *Reel
}

// change is where a key's last event lies. event is nil until that has been read.
type change struct {
	key   string
	file  *File
	block int
	// maybeGone means that the event may be a deletion.
	maybeGone bool
	event     *etcdstore.Event
}

func (v *view) Revision() int64 { return v.revision }

func (v *view) base(reel *Reel) (File, error) {
	base, ok := reel.BaseFor(v.revision)
	if !ok {
		return base, missing(reel, 0, v.revision)
	}
	return base, nil
}

// Get unpacks the base only for a key that has not changed since.
func (v *view) Get(ctx context.Context, key string) (kv *etcdstore.KeyValue, _ error) {
	err := v.recording.read(ctx, func(reel *Reel) error {
		base, err := v.base(reel)
		if err != nil {
			return err
		}
		last, err := v.recording.lastChange(ctx, reel, key, base.Last, v.revision)
		if last != nil && !last.Deleted {
			kv = &last.KeyValue
		}
		if last != nil || err != nil {
			return err
		}
		return v.recording.reader.withBase(ctx, base, false, func(file *etcdstore.File) error {
			under, err := file.View(ctx, min(v.revision, base.Last))
			if err == nil {
				kv, err = under.Get(ctx, key)
			}
			return err
		})
	})
	return kv, err
}

func (v *view) Keys(ctx context.Context, span etcdstore.Span, visit func(string) error) error {
	return v.walk(ctx, span, false, func(kv etcdstore.KeyValue) error { return visit(kv.Key) })
}

func (v *view) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	return v.walk(ctx, span, true, visit)
}

func (v *view) walk(ctx context.Context, span etcdstore.Span, withValues bool, visit func(etcdstore.KeyValue) error) error {
	var under etcdstore.View
	var events []etcdstore.Event
	if err := v.recording.read(ctx, func(reel *Reel) error {
		base, err := v.base(reel)
		if err != nil {
			return err
		}
		if events, err = v.eventsIn(ctx, reel, base, span, withValues); err != nil {
			return err
		}
		return v.recording.reader.withBase(ctx, base, true, func(file *etcdstore.File) (err error) {
			under, err = file.View(ctx, min(v.revision, base.Last))
			return err
		})
	}); err != nil {
		return err
	}
	return etcdstore.IgnoreStop(merge(ctx, under, span, events, visit))
}

// merge walks a view with events on top, which are in the order of their keys.
func merge(ctx context.Context, under etcdstore.View, span etcdstore.Span, events []etcdstore.Event, visit func(etcdstore.KeyValue) error) error {
	// The visitor's error is kept apart, as the walk below would swallow ErrStop.
	var refused error
	offer := func(e etcdstore.Event) {
		if refused == nil && !e.Deleted {
			refused = cmp.Or(ctx.Err(), visit(e.KeyValue))
		}
	}
	err := under.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
		replaced := false
		for ; len(events) > 0 && events[0].Key <= kv.Key; events = events[1:] {
			replaced = events[0].Key == kv.Key
			offer(events[0])
		}
		offer(etcdstore.Event{KeyValue: kv, Deleted: replaced})
		return refused
	})
	for i := 0; err == nil && i < len(events); i++ {
		offer(events[i])
	}
	return cmp.Or(refused, err)
}

// eventsIn gives the last event since the base of each key in a span. Without values, an event may have only its key.
func (v *view) eventsIn(ctx context.Context, reel *Reel, base File, span etcdstore.Span, withValues bool) ([]etcdstore.Event, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if v.located != reel {
		changed, err := v.locate(ctx, reel, base)
		if err != nil {
			return nil, err
		}
		v.changed, v.located = changed, reel
	}
	from := sort.Search(len(v.changed), func(i int) bool { return v.changed[i].key >= span.From })
	changed := v.changed[from:]
	changed = changed[:sort.Search(len(changed), func(i int) bool { return !span.Contains(changed[i].key) })]
	unread := slices.DeleteFunc(slices.Clone(changed), func(c *change) bool { return c.event != nil || (!withValues && !c.maybeGone) })
	if err := v.fetch(ctx, unread); err != nil {
		return nil, err
	}
	events := make([]etcdstore.Event, len(changed))
	for i, c := range changed {
		if events[i].Key = c.key; c.event != nil {
			events[i] = *c.event
		}
	}
	return events, nil
}

// locate reads the indexes since the base, and the one block that holds the view's revision.
func (v *view) locate(ctx context.Context, reel *Reel, base File) ([]*change, error) {
	found := map[string]*change{}
	parts, _ := reel.partsOf(base.Last, v.revision)
	for _, p := range slices.Backward(parts) {
		x, err := v.recording.reader.index(ctx, p.File)
		if err != nil {
			return nil, err
		}
		end := min(p.Until, v.revision)
		blocks := x.blocksOf(base.Last, end)
		if top := bits.Len64(uint64(blocks)) - 1; x.blocks[top].until > end {
			blocks &^= 1 << top
			events, err := v.recording.reader.block(ctx, p.File, x, top)
			if err != nil {
				return nil, err
			}
			for _, e := range slices.Backward(events) {
				if e.ModRevision <= end && found[e.Key] == nil {
					found[e.Key] = &change{key: e.Key, event: &e}
				}
			}
		}
		for _, k := range x.keys {
			if last := bits.Len64(uint64(k.changes&blocks)) - 1; last >= 0 && found[k.key] == nil {
				key := strings.Clone(k.key)
				found[key] = &change{key: key, file: &p.File, block: last, maybeGone: k.turns&(1<<last) != 0}
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *change) int { return strings.Compare(a.key, b.key) }), nil
}

// fetch reads each block once.
func (v *view) fetch(ctx context.Context, unread []*change) error {
	slices.SortFunc(unread, func(a, b *change) int {
		return cmp.Or(cmp.Compare(a.file.First, b.file.First), cmp.Compare(a.block, b.block))
	})
	var last map[string]int
	var events []etcdstore.Event
	for i, c := range unread {
		if i == 0 || c.file != unread[i-1].file || c.block != unread[i-1].block {
			x, err := v.recording.reader.index(ctx, *c.file)
			if err != nil {
				return err
			}
			if events, err = v.recording.reader.block(ctx, *c.file, x, c.block); err != nil {
				return err
			}
			last = make(map[string]int, len(events))
			for at, e := range events {
				last[e.Key] = at
			}
		}
		at, inBlock := last[c.key]
		if !inBlock {
			return &fileError{*c.file, errors.New("its index names a key that its events lack")}
		}
		c.event = new(events[at])
	}
	return nil
}

func (v *view) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	return etcdstore.IgnoreStop(v.recording.Changes(ctx, span, max(after, 1), v.revision, nil, visit))
}
