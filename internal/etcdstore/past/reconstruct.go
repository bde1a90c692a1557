package past

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Reconstruction is the best that is known of the cluster at a revision.
type Reconstruction struct {
	etcdstore.View
	// Exact means that it is what [Past.View] gives. Otherwise a key that the record never names may be missing too.
	Exact bool
	// Stale are the keys whose copies are possibly stale. Lost existed, and are not in the view.
	Stale, Lost []string

	origin Origin
	// based means that some whole state is at or before its revision.
	based bool
	// doubt is set if any of it may not be this cluster's. graveDoubt leaves out the last seconds of a backup that is vouched for.
	doubt, graveDoubt *UnprovedError
}

// Reconstruct is [Past.View] that also answers where the record is not whole, with the best copy of each key.
// It fails with [ErrGap] only for a revision before all that is on record.
func (p *Past) Reconstruct(ctx context.Context, revision int64) (*Reconstruction, error) {
	return locked(p, func() (*Reconstruction, error) {
		newest, err := p.newest(ctx)
		switch {
		case err != nil:
			return nil, err
		case revision < 0, revision > newest && !p.mayReach(revision):
			return nil, p.explainUnviewable(ctx, revision)
		case revision == 0:
			revision = newest
		}
		r, err := p.reconstruct(ctx, etcdstore.Span{}, revision)
		if err != nil {
			return nil, err
		}
		p.warnOfUnproved(r.doubt)
		r.View = fullHistoryView{View: r.View, past: p, doubt: r.doubt}
		return r, nil
	})
}

// mayReach reports whether a WAL goes on to a revision, even if that is not proved to be this cluster's.
func (p *Past) mayReach(revision int64) bool {
	return !p.head.current && slices.ContainsFunc(p.stretches, func(s *stretch) bool { return revision <= s.Until })
}

// reconstruct starts from the next whole state, and replaces the keys in span that may have changed before that.
func (p *Past) reconstruct(ctx context.Context, span etcdstore.Span, revision int64) (*Reconstruction, error) {
	if found, err := p.find(ctx, revision); err != nil {
		return nil, err
	} else if found != nil {
		return &Reconstruction{View: found.View, Exact: true, origin: found.bottom.origin, based: true, doubt: found.doubt(), graveDoubt: found.graveDoubt()}, nil
	}
	around, err := p.statesAround(ctx, revision)
	if err != nil {
		return nil, err
	}
	r := &Reconstruction{based: around.earlier != nil}
	for _, state := range []*exactView{around.earlier, around.later} {
		if state != nil {
			r.graveDoubt = cmp.Or(r.graveDoubt, state.graveDoubt())
		}
	}
	r.doubt = r.graveDoubt
	if i := slices.IndexFunc(p.stretches, func(s *stretch) bool { return s.After <= revision }); i >= 0 {
		r.origin = p.stretches[i].origin
	} else if around.earlier != nil {
		r.origin = around.earlier.bottom.origin
	} else if i := slices.IndexFunc(p.recordings, func(r *recording) bool { return r.Reel().Has(revision) }); i >= 0 {
		r.origin = p.recordings[i].origin()
	} else {
		return nil, p.explainUnviewable(ctx, revision)
	}
	under, err := emptyCluster().View(ctx, 0)
	if err != nil {
		return nil, err
	} else if around.later != nil {
		under = around.later.View
	}
	changed, err := p.changedSince(ctx, span, revision, under, around.earlier)
	if err != nil {
		return nil, err
	}
	var events []etcdstore.Event
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		s := p.newSearch(key, revision)
		found := s.best
		if !s.settled {
			if found, err = p.finishSearch(ctx, s, around, changed[key]); err != nil {
				return nil, err
			}
		}
		event := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key}, Deleted: true}
		switch {
		case found == nil:
		case found.Certainty == Lost:
			r.Lost = append(r.Lost, key)
		case found.Certainty == Unproved:
			r.doubt = cmp.Or(r.doubt, &UnprovedError{Origin: found.Origin})
			fallthrough
		case found.Certainty == PossiblyStale:
			r.Stale = append(r.Stale, key)
			fallthrough
		default:
			event = etcdstore.Event{KeyValue: found.KeyValue}
		}
		events = append(events, event)
	}
	r.View = overlay{layerOf(under, events), revision}
	return r, nil
}

// changedSince gives the keys that may differ between a revision and the later state. Each has its
// revisions in the later state, or nil if it is absent there.
func (p *Past) changedSince(ctx context.Context, span etcdstore.Span, revision int64, later etcdstore.View, earlier *exactView) (map[string]*etcdstore.KeyValue, error) {
	changed := map[string]*etcdstore.KeyValue{}
	for _, s := range p.stretches {
		for _, key := range s.keysIn(span) {
			changed[key] = nil
		}
	}
	// Events that have lost their base still name the keys that they change.
	for _, r := range p.recordings {
		if err := r.Changes(ctx, span, r.stretchAround(revision).After, revision, nil, func(e etcdstore.Event) error {
			changed[e.Key] = nil
			return nil
		}); err != nil {
			return nil, err
		}
	}
	if earlier != nil {
		if err := earlier.Keys(ctx, span, func(key string) error {
			changed[key] = nil
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return changed, later.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
		if kv.ModRevision <= revision {
			delete(changed, kv.Key)
		} else {
			changed[kv.Key] = &etcdstore.KeyValue{CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision}
		}
		return nil
	})
}
