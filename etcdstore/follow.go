package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
)

// Follower is a view for output that is printed as it is read, and so cannot start over. When its revision is compacted, it goes on
// from the same key at the newest revision. Its results are then not all from one moment, so the caller must report [Follower.Moves].
type Follower struct {
	source Source
	mutex  sync.Mutex
	view   View
	moves  []Move
}

// Move says that reading switched from one revision to another, starting at Key.
type Move struct {
	From, To int64
	Key      string
}

// Follow starts at a view of source.
func Follow(source Source, view View) *Follower { return &Follower{source: source, view: view} }

// Moves is empty if everything came from the first revision.
func (f *Follower) Moves() []Move {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.moves)
}

func (f *Follower) current() View {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.view
}

// read repeats attempt at a newer revision after each compaction, and gives up once the retries make
// no progress. An attempt must advance *next past the keys that it has visited.
func (f *Follower) read(ctx context.Context, next *string, attempt func(View) error) error {
	for {
		from := *next
		err := RetryCompacted(func() error {
			err := attempt(f.current())
			if errors.Is(err, ErrCompacted) {
				return cmp.Or(f.moveToNewest(ctx, *next), err)
			}
			return err
		})
		if !errors.Is(err, ErrCompacted) || *next == from {
			return err
		}
	}
}

func (f *Follower) moveToNewest(ctx context.Context, key string) error {
	newest, err := f.source.View(ctx, 0)
	if err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if now := f.view.Revision(); newest.Revision() > now {
		f.view, f.moves = newest, append(f.moves, Move{From: now, To: newest.Revision(), Key: key})
	}
	return nil
}

// Revision is the one that is read now.
func (f *Follower) Revision() int64 { return f.current().Revision() }

// Get implements [View].
func (f *Follower) Get(ctx context.Context, key string) (kv *KeyValue, err error) {
	err = f.read(ctx, &key, func(view View) (err error) {
		kv, err = view.Get(ctx, key)
		return err
	})
	return kv, err
}

// Walk visits each key at most once, and every key that existed throughout.
func (f *Follower) Walk(ctx context.Context, span Span, visit func(KeyValue) error) error {
	return followWalk(ctx, f, span, View.Walk, visit, func(kv KeyValue) string { return kv.Key })
}

// Keys implements [View].
func (f *Follower) Keys(ctx context.Context, span Span, visit func(string) error) error {
	return followWalk(ctx, f, span, View.Keys, visit, func(key string) string { return key })
}

func followWalk[T any](ctx context.Context, f *Follower, span Span, walk func(View, context.Context, Span, func(T) error) error,
	visit func(T) error, keyOf func(T) string,
) error {
	// The visitor's own error is kept apart, as it may be about a compaction elsewhere.
	var refused error
	err := f.read(ctx, &span.From, func(view View) error {
		return walk(view, ctx, span, func(item T) error {
			if refused = visit(item); refused != nil {
				return ErrStop
			}
			span.From = keyOf(item) + "\x00"
			return nil
		})
	})
	return errors.Join(IgnoreStop(refused), err)
}

// History never goes on at a newer revision: what a compaction has removed is gone at every revision.
func (f *Follower) History(ctx context.Context, span Span, after int64, visit func(Event) error) error {
	return f.current().History(ctx, span, after, visit)
}
