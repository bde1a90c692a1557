package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Looking into the past costs requests, so it is bounded.
const (
	maxStepsBack   = 20
	maxMissingKeys = 100
)

// readWithHistory falls back on an unreadable value's last good revision.
func (o *Object) readWithHistory(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) error {
	o.read(ctx, store, kv)
	if !o.Is(Unreadable) {
		return nil
	}
	for range maxStepsBack {
		if kv.ModRevision <= kv.CreateRevision {
			break
		}
		revision := kv.ModRevision - 1
		earlier, err := getAt(ctx, store, kv.Key, revision)
		if earlier == nil {
			return err
		}
		if good := Read(ctx, store, *earlier); good.Fault == nil {
			good.ModRevision = o.ModRevision
			good.Lease = o.Lease
			good.Size = o.Size
			good.Misfiled = nil
			good.Fault = &Fault{Kind: Unreadable, Err: o.Fault.Err, LastGood: revision}
			*o = *good
			break
		}
		kv = *earlier
	}
	return nil
}

// getAt returns nil if the key was absent at the revision, or if that is no longer known.
func getAt(ctx context.Context, store *registry.Store, key string, revision int64) (*etcdstore.KeyValue, error) {
	view, err := store.Source.View(ctx, revision)
	var kv *etcdstore.KeyValue
	if err == nil {
		kv, err = view.Get(ctx, key)
	}
	if errors.Is(err, etcdstore.ErrCompacted) {
		return nil, nil
	}
	return kv, err
}

// LastSeen is the last revision at which a missing namespace, CRD, volume or owner existed. It is 0 if history does not reach back to one.
func (x *Index) LastSeen(key string) int64 { return x.lastSeen[key] }

// findLastSeen bisects with single reads. A watch over all of history would make etcd load all of it.
func (x *Index) findLastSeen(ctx context.Context) error {
	referrers := x.missing()
	if len(referrers) == 0 {
		return nil
	}
	oldest, err := x.Store.Source.Oldest(ctx)
	if err != nil {
		return err
	}
	x.lastSeen = map[string]int64{}
	for key, referrer := range referrers {
		existed := func(revision int64) bool {
			kv, failure := getAt(ctx, x.Store, key, revision)
			err = cmp.Or(err, failure)
			return kv != nil
		}
		starts := []int64{referrer.ModRevision, referrer.CreateRevision, oldest}
		if i := slices.IndexFunc(starts, existed); i >= 0 {
			steps := sort.Search(int(x.Store.Revision()-starts[i]), func(n int) bool { return !existed(starts[i] + int64(n) + 1) })
			x.lastSeen[key] = starts[i] + int64(steps)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// missing maps each key that is referred to but absent to an object that refers to it.
func (x *Index) missing() map[string]*Object {
	referrers := map[string]*Object{}
	note := func(ref registry.Ref, referrer *Object) {
		if len(referrers) < maxMissingKeys && x.Find(ref) == nil {
			referrers[x.Key(ref)] = referrer
		}
	}
	for _, name := range x.MissingNamespaces() {
		note(NamespaceRef(name), x.Content(name)[0])
	}
	for _, resource := range x.MissingDefinitions() {
		note(DefinitionRef(resource), x.All(resource)[0])
	}
	for _, o := range x.All(registry.Claims) {
		if claim := o.Claim(); claim != nil && claim.Volume != "" {
			note(VolumeRef(claim.Volume), o)
		}
	}
	for _, dependents := range x.dependents {
		o := dependents[0]
		for _, owner := range o.Owners {
			if ref, known := x.OwnerRef(o, owner); known && o.Deletion == nil {
				note(ref, o)
			}
		}
	}
	return referrers
}
