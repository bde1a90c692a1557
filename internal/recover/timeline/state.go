package timeline

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// state is what is remembered of an object, to tell what the next write did to it.
type state struct {
	stored etcdstore.KeyValue
	// known is false for an object whose value was never read.
	known  bool
	digest uint64
	meta   registry.Meta
	// expendable is as [isExpendable] says.
	expendable bool
	// removal is its deletion, once that has begun.
	removal *deletion
}

func stateOf(kv etcdstore.KeyValue, value registry.Value) *state {
	if value.Encoding == "" {
		return &state{}
	}
	meta, err := value.Meta()
	return &state{stored: kv, known: err == nil, digest: value.DigestWithoutStatus(), meta: meta, expendable: isExpendable(value)}
}

func (s *state) terminating() bool { return !s.meta.Deleted.IsZero() }

// classify says what a change did to its object, and what kind of request would have made the change.
func classify(c past.Change, before, now *state) (Action, requestKind) {
	switch {
	case c.Deleted:
		return Deleted, deletes
	case c.Created:
		return Created, creates
	case now.terminating() && !before.terminating():
		return Terminating, deletes
	case before.known && now.known && before.digest == now.digest:
		return Changed, updatesStatus
	}
	return Changed, updates
}

func (r *reader) stateBefore(ctx context.Context, c past.Change) (*state, error) {
	if c.Created {
		return &state{}, nil
	}
	if known := r.objects[c.Key]; known != nil {
		return known, nil
	}
	earlier, err := r.record.Copy(ctx, c.Key, c.ModRevision-1)
	if err != nil || earlier == nil || earlier.Certainty == past.Lost {
		return &state{}, err
	}
	return r.readState(ctx, earlier.KeyValue), nil
}

func (r *reader) stateAfter(ctx context.Context, c past.Change, before *state) *state {
	if c.Deleted {
		return before
	}
	now := r.readState(ctx, c.KeyValue)
	if now.terminating() {
		now.removal = before.removal
	}
	return now
}

func (r *reader) readState(ctx context.Context, kv etcdstore.KeyValue) *state {
	value, err := r.store.Read(ctx, kv)
	if err != nil {
		return &state{}
	}
	if ref, isObject := r.store.Layout.Parse(kv.Key); isObject {
		r.timeline.Catalog.AddSeen(ref, value.APIVersion, value.Kind)
	}
	return stateOf(kv, value)
}

// valueOf is zero for a state that is not known.
func (r *reader) valueOf(ctx context.Context, s *state) registry.Value {
	if s == nil || !s.known {
		return registry.Value{}
	}
	value, _ := r.store.Read(ctx, s.stored) // it has been read before
	return value
}
