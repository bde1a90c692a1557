package past

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Salvaged is the newest state on record, ready to be written as a snapshot.
type Salvaged struct {
	*etcdstore.Rebuilt
	Revision int64
	// Exact, Stale and Lost are those of a [Reconstruction]. Exact is also false if the end of a WAL could not be applied.
	Exact       bool
	Stale, Lost []string
}

// Salvage gathers the newest state, exact or not. wreck, which may be nil, holds what was intact in a damaged
// database. It is used only if the record is not exact, or ends at an earlier revision than the wreck.
func (p *Past) Salvage(ctx context.Context, wreck *etcdstore.File) (*Salvaged, error) {
	r, err := p.Reconstruct(ctx, 0)
	if wreck != nil && errors.Is(err, ErrGap) {
		r = &Reconstruction{}
		r.View, err = emptyCluster().View(ctx, 0)
	}
	if err == nil && wreck != nil {
		err = p.addWreck(ctx, r, wreck)
	}
	if err == nil && !r.Exact {
		err = r.fillUnknownRevisions(ctx)
	}
	if err != nil {
		return nil, err
	}
	settings := wreck
	if head, isFile := p.options.Head.(*etcdstore.File); isFile {
		settings = head
	} else if slices.ContainsFunc(p.Used(), func(o Origin) bool { return o.Kind == Backup }) {
		settings = nil
	}
	rebuilt, err := p.rebuild(ctx, r.View, settings)
	return &Salvaged{Rebuilt: rebuilt, Revision: r.Revision(), Exact: r.Exact && !p.endsUnplaced(), Stale: r.Stale, Lost: r.Lost}, err
}

// endsUnplaced reports whether a WAL holds writes that may be newer than the newest state on record.
func (p *Past) endsUnplaced() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.ContainsFunc(p.logs, func(l *logFolder) bool { return l.unplacedEnd })
}

// addWreck takes each key from the damaged database or from the record, whichever has the newer revision of it.
func (p *Past) addWreck(ctx context.Context, r *Reconstruction, wreck *etcdstore.File) error {
	remains, err := wreck.View(ctx, 0)
	if err != nil || (r.Exact && r.Revision() >= remains.Revision()) {
		return err
	}
	// known is the revision of each key's last change on record.
	known := map[string]int64{}
	if _, err := p.Changes(ctx, Query{AcrossGaps: true}, func(c Change) error {
		if c.Deleted {
			known[c.Key] = c.ModRevision
		}
		return nil
	}); err != nil {
		return err
	}
	if err := r.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		known[kv.Key] = kv.ModRevision
		return nil
	}); err != nil {
		return err
	}
	var events []etcdstore.Event
	doubted := map[string]bool{}
	for _, key := range r.Stale {
		doubted[key] = true
	}
	take := func(e etcdstore.Event) {
		if e.ModRevision > known[e.Key] && (!r.Exact || e.ModRevision > r.Revision()) {
			events, known[e.Key], doubted[e.Key] = append(events, e), e.ModRevision, !e.Deleted
		}
	}
	oldest, err := wreck.Oldest(ctx)
	if err == nil {
		err = remains.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
			take(etcdstore.Event{KeyValue: kv})
			return nil
		})
	}
	if err == nil {
		err = remains.History(ctx, etcdstore.Span{}, oldest, func(e etcdstore.Event) error {
			take(e)
			return nil
		})
	}
	r.View, r.Exact, r.Stale = overlay{layerOf(r.View, events), max(r.Revision(), remains.Revision())}, false, nil
	for key, stale := range doubted {
		if stale {
			r.Stale = append(r.Stale, key)
		}
	}
	slices.Sort(r.Stale)
	r.Lost = slices.DeleteFunc(r.Lost, func(key string) bool { return doubted[key] })
	return err
}

// fillUnknownRevisions makes up the version and create revision of keys that were created before the
// WAL begins. They cannot stay 0, which to etcd means that the key is absent.
func (r *Reconstruction) fillUnknownRevisions(ctx context.Context) error {
	var events []etcdstore.Event
	err := r.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if kv.CreateRevision == 0 || kv.Version == 0 {
			if kv.Version = max(kv.Version, 1); kv.CreateRevision == 0 {
				kv.CreateRevision = kv.ModRevision
			}
			events = append(events, etcdstore.Event{KeyValue: kv})
		}
		return nil
	})
	r.View = Overlay(r.View, events)
	return err
}
