package served

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Query selects objects of one resource.
type Query struct {
	Resource Resource
	// Namespace is empty for all of them.
	Namespace string
	// Key selects one object, which must exist.
	Key string
	// After skips the keys up to and including it.
	After string
	// Labels may be nil.
	Labels labels.Selector
	Fields FieldSelector
	// Deleted selects, instead of what exists, the last state of what was deleted and is still in history.
	Deleted bool
}

// Selective reports whether an object must be read to learn if the query selects it.
func (q Query) Selective() bool {
	return (q.Labels != nil && !q.Labels.Empty()) || len(q.Fields.inside) > 0
}

// Objects are handed to the workers in batches, of which only a few are in memory at once.
const (
	batchObjects = 128
	batchBytes   = 1 << 20
)

type batch[T any] struct {
	objects []Object
	results []T
	size    int
	done    chan struct{}
	err     error
}

// Map calls convert concurrently for each selected object, and visit with the results in key order.
// An object that cannot be read or converted is visited with Err set, as the selectors might have matched it.
// visit may return [etcdstore.ErrStop].
func Map[T any](ctx context.Context, r *Reader, q Query, convert func(Object) (T, error), visit func(Object, T) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait() // the source may be closed as soon as this returns
	defer cancel()
	ordered := make(chan *batch[T], 2*runtime.GOMAXPROCS(0))
	var walkErr error
	running.Go(func() {
		defer close(ordered)
		next := &batch[T]{}
		send := func() error {
			b := next
			next = &batch[T]{objects: make([]Object, 0, batchObjects)}
			b.done = make(chan struct{})
			running.Go(func() {
				defer close(b.done)
				b.err = etcdstore.CatchFault(func() error { return b.convert(ctx, r, q, convert) })
			})
			select {
			case ordered <- b:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		walkErr = r.walk(ctx, q, func(o Object) error {
			next.objects, next.size = append(next.objects, o), next.size+len(o.Stored.Value)
			if len(next.objects) < batchObjects && next.size < batchBytes {
				return nil
			}
			return send()
		})
		if walkErr == nil {
			walkErr = send()
		}
	})
	for b := range ordered {
		<-b.done
		if b.err != nil {
			return b.err
		}
		if err := etcdstore.CatchFault(func() error { return b.visit(visit) }); errors.Is(err, etcdstore.ErrStop) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return walkErr
}

func (b *batch[T]) visit(visit func(Object, T) error) error {
	for i, o := range b.objects {
		if err := visit(o, b.results[i]); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch[T]) convert(ctx context.Context, r *Reader, q Query, convert func(Object) (T, error)) error {
	kept, relabel := b.objects[:0], ""
	if q.Resource.relabels() {
		relabel = q.Resource.GroupVersion().String()
	}
	b.results = make([]T, 0, len(b.objects))
	for _, found := range b.objects {
		o := Read(ctx, r.Store, found.Stored)
		o.DeletedAt, o.apiVersion = found.DeletedAt, relabel
		var result T
		if o.Err == nil {
			var selected bool
			if selected, o.Err = q.selects(o); o.Err == nil && !selected {
				continue
			}
		}
		if o.Err == nil {
			result, o.Err = convert(o)
		}
		kept = append(kept, o)
		b.results = append(b.results, result)
	}
	b.objects = kept
	return ctx.Err()
}

func (q Query) selects(o Object) (bool, error) {
	if q.Labels != nil && !q.Labels.Empty() {
		set, err := o.Labels()
		if err != nil || !q.Labels.Matches(labels.Set(set)) {
			return false, err
		}
	}
	return q.Fields.matchesInside(o)
}

// walk visits the objects that the query selects by their keys. They have not been read yet.
func (r *Reader) walk(ctx context.Context, q Query, visit func(Object) error) error {
	spans := []etcdstore.Span{etcdstore.Only(q.Key)}
	if q.Key == "" {
		spans = nil
		if !q.Resource.Namespaced {
			q.Namespace = ""
		}
		for _, dir := range slices.Sorted(slices.Values(r.Store.Layout.Dirs(q.Resource.Resource, q.Namespace))) {
			spans = append(spans, etcdstore.Prefix(dir))
		}
	}
	wanted := func(key string) bool {
		ref, ok := r.Store.Layout.Parse(key)
		return q.Key != "" || (ok && ref.Resource == q.Resource.Resource && q.Fields.matchesKey(ref))
	}
	found := false
	count := func(o Object) error {
		found = true
		return visit(o)
	}
	for _, span := range spans {
		var err error
		span.From = max(span.From, q.After+"\x00")
		switch {
		case !span.Contains(span.From):
		case q.Deleted:
			err = r.deleted(ctx, span, wanted, count)
		default:
			err = r.Store.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
				if !wanted(kv.Key) {
					return nil
				}
				return count(Object{Stored: kv})
			})
		}
		if err != nil {
			return err
		}
	}
	if q.Key != "" && !found {
		return &NotFoundError{Key: q.Key, Revision: r.Store.Revision()}
	}
	return nil
}
