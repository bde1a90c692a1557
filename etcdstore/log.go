package etcdstore

import (
	"bytes"
	"context"
	"fmt"
	"sort"
	"sync"
)

// eventTable holds events in blocks, so that growing it copies nothing.
type eventTable struct {
	blocks [][]Event
	count  int32
}

const blockEvents = 1 << 10

func (t *eventTable) add(e Event) {
	if t.count%blockEvents == 0 {
		t.blocks = append(t.blocks, make([]Event, blockEvents))
	}
	*t.at(t.count) = e
	t.count++
}

func (t *eventTable) at(i int32) *Event {
	return &t.blocks[uint32(i)/blockEvents][uint32(i)%blockEvents]
}

// eventLog serves views from a database's whole history, held in memory in revision order.
type eventLog struct {
	// file holds the values, unless it is nil.
	file             *mappedFile
	events           eventTable
	newest, oldest   int64
	sortOnce         sync.Once
	byKeyAndRevision []int32
}

func newEventLog(events eventTable, newest, compacted int64) *eventLog {
	return &eventLog{events: events, newest: max(newest, compacted, 1), oldest: max(compacted, 1)}
}

// View pins a revision; 0 means the newest.
func (l *eventLog) View(_ context.Context, revision int64) (View, error) {
	switch {
	case revision == 0:
		revision = l.newest
	case revision > l.newest:
		return nil, fmt.Errorf("%w: asked for %d, and the newest is %d", ErrFutureRevision, revision, l.newest)
	case revision < l.oldest:
		return nil, l.compacted(revision)
	}
	return logView{l, revision}, nil
}

// Oldest is the oldest revision that can be viewed.
func (l *eventLog) Oldest(context.Context) (int64, error) { return l.oldest, nil }

func (l *eventLog) compacted(revision int64) error {
	return fmt.Errorf("%w: asked for %d, and the oldest is %d", ErrCompacted, revision, l.oldest)
}

func (l *eventLog) sorted() []int32 {
	l.sortOnce.Do(func() {
		items := make([]sortItem, l.events.count)
		for i := range items {
			items[i].event = int32(i)
		}
		var running sync.WaitGroup
		l.events.sortByKey(items, 0, &running)
		running.Wait()
		l.byKeyAndRevision = make([]int32, len(items))
		for i, item := range items {
			l.byKeyAndRevision[i] = item.event
		}
	})
	return l.byKeyAndRevision
}

type logView struct {
	log      *eventLog
	revision int64
}

func (v logView) Revision() int64 { return v.revision }

func (v logView) Get(ctx context.Context, key string) (*KeyValue, error) {
	var found *KeyValue
	err := v.Walk(ctx, Only(key), func(kv KeyValue) error {
		// The copy cannot fault once it has left the walk.
		found, kv.Value = &kv, bytes.Clone(kv.Value)
		return nil
	})
	return found, err
}

func (v logView) Keys(ctx context.Context, span Span, visit func(string) error) error {
	return v.Walk(ctx, span, func(kv KeyValue) error { return visit(kv.Key) })
}

func (v logView) Walk(ctx context.Context, span Span, visit func(KeyValue) error) error {
	return IgnoreStop(v.log.file.read(func() error { return v.walk(ctx, span, visit) }))
}

func (v logView) walk(ctx context.Context, span Span, visit func(KeyValue) error) error {
	events, order := &v.log.events, v.log.sorted()
	i := sort.Search(len(order), func(i int) bool { return events.at(order[i]).Key >= span.From })
	for i < len(order) && span.Contains(events.at(order[i]).Key) {
		if err := ctx.Err(); err != nil {
			return err
		}
		var last *Event
		for key := events.at(order[i]).Key; i < len(order) && events.at(order[i]).Key == key; i++ {
			if e := events.at(order[i]); e.ModRevision <= v.revision {
				last = e
			}
		}
		if last != nil && !last.Deleted {
			if err := visit(last.KeyValue); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v logView) History(ctx context.Context, span Span, after int64, visit func(Event) error) error {
	if max(after, 1) < v.log.oldest {
		return v.log.compacted(after)
	}
	return IgnoreStop(v.log.file.read(func() error { return v.history(ctx, span, after, visit) }))
}

func (v logView) history(ctx context.Context, span Span, after int64, visit func(Event) error) error {
	for i := range v.log.events.count {
		e := v.log.events.at(i)
		if e.ModRevision <= after || e.ModRevision > v.revision || !span.Contains(e.Key) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(*e); err != nil {
			return err
		}
	}
	return nil
}
