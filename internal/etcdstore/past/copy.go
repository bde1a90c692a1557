package past

import (
	"context"
	"errors"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// Certainty is how far a copy can be trusted.
type Certainty string

const (
	// Exact is proved to be from this cluster's history, and to be the state that was asked for.
	Exact Certainty = "exact"
	// PossiblyStale is proved to be from this cluster's history. There may have been a later state.
	PossiblyStale Certainty = "possibly stale"
	// Unproved is the newest state that was found. Nothing contradicts it, and nothing proves that it is this cluster's.
	Unproved Certainty = "unproved"
	// Lost means that the key existed, and that no copy of it was found.
	Lost Certainty = "lost"
)

// Copy is a key as it once was. One that is Lost has only its Key.
// CreateRevision and Version are 0 where they are not known.
type Copy struct {
	etcdstore.KeyValue
	Certainty Certainty
	Origin    Origin
	// SeenAt is the last revision at which its origin shows it as the key's state.
	SeenAt int64
	// Dying is set by [Past.BeforeDeletion] on a copy from after the deletion began.
	Dying bool
}

// Copy is the best that is known of a key at a revision. It is nil if the key is not known to have existed then.
func (p *Past) Copy(ctx context.Context, key string, revision int64) (*Copy, error) {
	return locked(p, func() (found *Copy, err error) {
		err = etcdstore.RetryCompacted(func() (err error) {
			if found, err = p.copyAt(ctx, key, revision); errors.Is(err, etcdstore.ErrCompacted) && p.head != nil {
				err = errors.Join(err, p.head.refresh(ctx))
			}
			return err
		})
		return found, err
	})
}

// BeforeDeletion is a key as it was before its deletion began. deletedAt is the revision at which the key
// went, and dying reports whether a state is already terminating; the search steps back over such states.
//
// An object is written whole when its deletion begins. So if the state before that is not exact and
// the terminating one is, the terminating one is returned. The result is never nil.
func (p *Past) BeforeDeletion(ctx context.Context, key string, deletedAt int64, dying func(etcdstore.KeyValue) bool) (*Copy, error) {
	best := &Copy{KeyValue: etcdstore.KeyValue{Key: key}, Certainty: Lost}
	for revision := deletedAt - 1; ; revision = best.ModRevision - 1 {
		earlier, err := p.Copy(ctx, key, revision)
		if err != nil || earlier == nil || earlier.Certainty == Lost || (best.Certainty == Exact && earlier.Certainty != Exact) {
			return best, err
		}
		// If a later state is not exact, no state that is reached by stepping back from it is.
		if best.Certainty != Exact && best.Certainty != Lost && earlier.Certainty == Exact {
			earlier.Certainty = PossiblyStale
		}
		best = earlier
		if err := etcdstore.CatchFault(func() error {
			best.Dying = dying(best.KeyValue)
			return nil
		}); err != nil || !best.Dying || best.Version == 1 {
			return best, err
		}
	}
}

func (p *Past) copyAt(ctx context.Context, key string, revision int64) (*Copy, error) {
	view, err := p.find(ctx, revision)
	if err != nil || revision < 1 {
		return nil, err
	}
	if view != nil {
		kv, err := view.Get(ctx, key)
		if kv == nil {
			return nil, err
		}
		return newCopy(*kv, view.provenanceOf(key), revision, view.doubt() == nil), err
	}
	s := p.newSearch(key, revision)
	if s.settled {
		return s.best, nil
	}
	around, err := p.statesAround(ctx, revision)
	if err != nil {
		return nil, err
	}
	var later *etcdstore.KeyValue
	if around.later != nil {
		if later, err = around.later.Get(ctx, key); err != nil {
			return nil, err
		}
	}
	return p.finishSearch(ctx, s, around, later)
}

// newCopy is a key's state as a record has it at a revision. last means that no later state can have come before the one asked for.
func newCopy(kv etcdstore.KeyValue, from provenance, seenAt int64, last bool) *Copy {
	found := &Copy{KeyValue: kv, Certainty: PossiblyStale, Origin: from.origin, SeenAt: seenAt}
	if !from.lineage.covers(kv.ModRevision) {
		found.Certainty = Unproved
	} else if last {
		found.Certainty = Exact
	}
	return found
}

// states are the nearest whole states on either side of a revision that cannot be viewed. Either may be nil.
type states struct {
	earlier, later *exactView
	// logged means that a log has the changes from the revision up to the later state.
	logged bool
}

func (p *Past) statesAround(ctx context.Context, revision int64) (around states, err error) {
	if around.earlier, err = p.lastStateBefore(ctx, revision); err != nil {
		return around, err
	}
	if around.later, err = p.firstStateAfter(ctx, revision); err != nil || around.later == nil {
		return around, err
	}
	for _, s := range p.stretches {
		around.logged = around.logged || (s.After <= revision && s.Until >= around.later.Revision())
	}
	return around, nil
}

// search gathers what is known of one key at one revision.
type search struct {
	key      string
	revision int64
	// best is the newest copy so far, and deleted the newest deletion, up to the revision.
	best    *Copy
	deleted int64
	// next is the key's first change after the revision. Its compare tells the state before it.
	next *replay.Change
	// nextIsOwn means that next is proved to be this cluster's.
	nextIsOwn bool
	// settled means that best is the answer, even if it is nil.
	settled bool
}

// newSearch starts a search with what the WALs say of a key.
func (p *Past) newSearch(key string, revision int64) *search {
	s := &search{key: key, revision: revision}
	for _, log := range p.stretches {
		if _, next := log.around(key, revision); next != nil && (s.next == nil || next.ModRevision < s.next.ModRevision) {
			s.next, s.nextIsOwn = next, log.lineage.covers(next.ModRevision)
		}
	}
	for _, log := range p.stretches {
		last, next := log.around(key, revision)
		switch {
		case last == nil:
			if log.Began <= revision && next != nil && next.Proved && next.Previous == 0 && log.lineage.covers(next.ModRevision) {
				return &search{settled: true}
			}
		case log.settles(last, next, revision) && log.lineage.covers(revision):
			if s = (&search{settled: true}); !last.Deleted {
				s.best = newCopy(last.KeyValue, log.provenance(), revision, true)
			}
			return s
		case last.Deleted:
			s.deleted = max(s.deleted, last.ModRevision)
		case !last.ValueLost:
			s.offer(last.KeyValue, log.provenance(), min(revision, max(log.Reached, last.ModRevision)), last.Proved)
		}
	}
	return s
}

// offer takes a copy if it is the newest yet. sound means that its value and its revision are beyond doubt.
func (s *search) offer(kv etcdstore.KeyValue, from provenance, seenAt int64, sound bool) {
	// If the next change replaced this very revision, nothing came in between.
	last := sound && s.next != nil && s.next.Proved && s.nextIsOwn && s.next.Previous == kv.ModRevision
	found := newCopy(kv, from, seenAt, last)
	if last {
		found.SeenAt = s.revision
	}
	switch {
	case s.best == nil, kv.ModRevision > s.best.ModRevision:
		s.best = found
	case kv.ModRevision == s.best.ModRevision && found.Certainty != Unproved && (sound || s.best.Certainty == Unproved):
		s.best = found
	}
}

// finishSearch goes on in the states around the revision, and then in free pages. later is the key as the later state has it.
func (p *Past) finishSearch(ctx context.Context, s *search, around states, later *etcdstore.KeyValue) (*Copy, error) {
	if found, settled, err := p.recordedCopy(ctx, s.key, s.revision); settled || err != nil {
		return found, err
	}
	if later != nil && later.ModRevision <= s.revision {
		from := around.later.bottom
		found := newCopy(*later, from, s.revision, from.lineage.covers(s.revision))
		if found.Certainty == Exact {
			return found, nil
		}
		s.offer(*later, from, s.revision, true)
	}
	if around.earlier != nil {
		kv, err := around.earlier.Get(ctx, s.key)
		if err != nil {
			return nil, err
		}
		if kv != nil {
			s.offer(*kv, around.earlier.provenanceOf(s.key), around.earlier.Revision(), true)
		} else {
			s.deleted = max(s.deleted, around.earlier.Revision())
		}
	}
	if s.best != nil && s.best.Certainty == Exact {
		return s.best, nil
	}
	existed := later != nil && later.CreateRevision <= s.revision
	if next := s.next; next != nil && next.Previous != 0 {
		existed = existed || (next.Previous > 0 && next.Previous <= s.revision) || (next.Deleted && around.logged)
	}
	if !existed && (s.best == nil || s.best.ModRevision <= s.deleted || (around.logged && s.next == nil && s.best.Origin.Kind != WAL)) {
		return nil, nil
	}
	if err := p.searchFreePages(ctx, s); err != nil || s.best != nil {
		return s.best, err
	}
	return &Copy{KeyValue: etcdstore.KeyValue{Key: s.key}, Certainty: Lost}, nil
}
