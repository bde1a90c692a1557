package past

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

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
			events = append(events, e)
			known[e.Key] = e.ModRevision
			doubted[e.Key] = !e.Deleted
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
