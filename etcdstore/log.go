package etcdstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
)

// eventLog serves views from a database's whole history, held in memory in revision order.
type eventLog struct {
	events           []Event
	newest, oldest   int64
	sortOnce         sync.Once
	byKeyAndRevision []int32
}

func newEventLog(events []Event, newest, compacted int64) *eventLog {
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
		order := make([]int32, len(l.events))
		for i := range order {
			order[i] = int32(i)
		}
		slices.SortFunc(order, func(a, b int32) int {
			return cmp.Or(strings.Compare(l.events[a].Key, l.events[b].Key), cmp.Compare(a, b))
		})
		l.byKeyAndRevision = order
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
		found = &kv
		return nil
	})
	return found, err
}

func (v logView) Keys(ctx context.Context, span Span, visit func(string) error) error {
	return v.Walk(ctx, span, func(kv KeyValue) error { return visit(kv.Key) })
}

func (v logView) Walk(ctx context.Context, span Span, visit func(KeyValue) error) error {
	events, order := v.log.events, v.log.sorted()
	i := sort.Search(len(order), func(i int) bool { return events[order[i]].Key >= span.From })
	for i < len(order) && span.Contains(events[order[i]].Key) {
		if err := ctx.Err(); err != nil {
			return err
		}
		var last *Event
		for key := events[order[i]].Key; i < len(order) && events[order[i]].Key == key; i++ {
			if e := &events[order[i]]; e.ModRevision <= v.revision {
				last = e
			}
		}
		if last != nil && !last.Deleted {
			if err := visit(last.KeyValue); err != nil {
				return unlessStopped(err)
			}
		}
	}
	return nil
}

func (v logView) History(ctx context.Context, span Span, after int64, visit func(Event) error) error {
	if max(after, 1) < v.log.oldest {
		return v.log.compacted(after)
	}
	for i := range v.log.events {
		e := &v.log.events[i]
		if e.ModRevision <= after || e.ModRevision > v.revision || !span.Contains(e.Key) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(*e); err != nil {
			return unlessStopped(err)
		}
	}
	return nil
}
