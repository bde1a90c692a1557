package past

import (
	"bytes"
	"context"
	"errors"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// Overlay is a view with puts and deletions on top. Of several for one key, the last counts. Its revision and history are the view's.
func Overlay(view etcdstore.View, events []etcdstore.Event) etcdstore.View {
	return overlay{layerOf(view, events), view.Revision()}
}

// Next is [Overlay] for events that make the revision after the view's. With none, it is the view.
func Next(view etcdstore.View, events []etcdstore.Event) etcdstore.View {
	if len(events) == 0 {
		return view
	}
	return overlay{layerOf(view, events), view.Revision() + 1}
}

type overlay struct {
	layer
	shown int64
}

func (o overlay) Revision() int64 { return o.shown }

func layerOf(under etcdstore.View, events []etcdstore.Event) layer {
	s := &stretch{Result: &replay.Result{Changes: make([]replay.Change, len(events))}, keyIndex: &keyIndex{}}
	for i, e := range events {
		s.Changes[i].Event = e
	}
	return layer{under, s, unbounded}
}

// layer is a view with a stretch's changes up to a revision on top.
type layer struct {
	under    etcdstore.View
	changes  *stretch
	revision int64
}

func (l layer) Revision() int64 { return l.revision }

func (l layer) Get(ctx context.Context, key string) (found *etcdstore.KeyValue, err error) {
	last, _ := l.changes.around(key, l.revision)
	if last == nil {
		return l.under.Get(ctx, key)
	}
	if !last.Deleted {
		// The value is copied, as a read of a mapped file can fault outside this call.
		err = etcdstore.CatchFault(func() error {
			kv := last.KeyValue
			found, kv.Value = &kv, bytes.Clone(kv.Value)
			return nil
		})
	}
	return found, err
}

func (l layer) Keys(ctx context.Context, span etcdstore.Span, visit func(string) error) error {
	return l.merge(ctx, span, func(kv etcdstore.KeyValue) error { return visit(kv.Key) }, func(next func(etcdstore.KeyValue) error) error {
		return l.under.Keys(ctx, span, func(key string) error { return next(etcdstore.KeyValue{Key: key}) })
	})
}

func (l layer) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	return l.merge(ctx, span, visit, func(next func(etcdstore.KeyValue) error) error { return l.under.Walk(ctx, span, next) })
}

// errHalt carries a visitor's ErrStop out through a walk that would swallow it.
var errHalt = errors.New("the visitor has stopped")

func haltOnStop(err error) error {
	if errors.Is(err, etcdstore.ErrStop) {
		return errHalt
	}
	return err
}

func (l layer) merge(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error, walkUnder func(func(etcdstore.KeyValue) error) error) error {
	keys := l.changes.keysIn(span)
	// takeOwn visits the next key that the stretch changes, and reports whether it had been changed by the layer's revision.
	takeOwn := func() (changed bool, err error) {
		last, _ := l.changes.around(keys[0], l.revision)
		if keys, err = keys[1:], ctx.Err(); err == nil && last != nil && !last.Deleted {
			err = haltOnStop(visit(last.KeyValue))
		}
		return last != nil, err
	}
	err := etcdstore.CatchFault(func() error {
		err := walkUnder(func(kv etcdstore.KeyValue) error {
			for len(keys) > 0 && keys[0] <= kv.Key {
				same := keys[0] == kv.Key
				if changed, err := takeOwn(); err != nil || (same && changed) {
					return err
				}
			}
			return haltOnStop(visit(kv))
		})
		for err == nil && len(keys) > 0 {
			_, err = takeOwn()
		}
		return err
	})
	if errors.Is(err, errHalt) {
		return nil
	}
	return err
}

func (l layer) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	return l.under.History(ctx, span, after, visit)
}
