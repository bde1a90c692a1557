package plan

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// restoredObject is one object that a restore or an undo puts back.
type restoredObject struct {
	// Object summarises value.
	*cluster.Object
	value []byte
	// detached is value without its owner references, if the object is first written like that.
	detached []byte
	// current is what the key holds now, if anything.
	current *cluster.Object
	// expected is set if current is exactly what the operation that is undone wrote. Replacing it is then not a conflict.
	expected bool
	// displaces is set if current differs from that in nothing worth keeping, which is no conflict either.
	displaces bool
	// ownerless is set if its owners were already gone when it was removed.
	ownerless bool
}

// restoreSet is the objects that return, by key. Restore and undo share it, and so find conflicts, order writes and protect
// volumes in the same way.
type restoreSet struct {
	*builder
	returning map[string]*restoredObject
	// offered caches the values of returning for sorted. It may still hold dropped objects, and unsorted is set once one is
	// appended.
	offered  []*restoredObject
	unsorted bool
	byUID    map[types.UID]*restoredObject
	// byDisk holds the volumes that exist, by their unique names. It is nil until it is needed.
	byDisk map[string][]*cluster.Object
	// returningKinds are those that the returning CRDs define. It is nil until it is needed.
	returningKinds map[schema.GroupKind]bool
	// removal holds what the returning objects displace.
	removal *removal
}

func (b *builder) newRestoreSet() *restoreSet {
	return &restoreSet{builder: b, returning: map[string]*restoredObject{}, removal: b.newRemoval(false)}
}

func (c *restoreSet) returns(key string) bool { return c.returning[key] != nil }

func (c *restoreSet) sorted() []*restoredObject {
	// What returns was offered, so the counts differ only if some have been dropped or offered again.
	if len(c.offered) != len(c.returning) {
		c.offered = slices.DeleteFunc(c.offered, func(r *restoredObject) bool { return c.returning[r.Key] != r })
	}
	if c.unsorted {
		slices.SortFunc(c.offered, func(a, b *restoredObject) int { return strings.Compare(a.Key, b.Key) })
		c.unsorted = false
	}
	return slices.Clone(c.offered)
}

// offer adds a value to what returns, unless its key holds that already. A volume is set to Retain, except where an undo only
// reverses an update of a volume that can be reclaimed as it is.
func (c *restoreSet) offer(ctx context.Context, kv etcdstore.KeyValue, current *cluster.Object, expected bool) (*restoredObject, error) {
	r := &restoredObject{Object: cluster.Read(ctx, c.Store, kv), value: kv.Value, current: current, expected: expected}
	if current != nil {
		if same, err := c.alreadyStored(ctx, r); err != nil || same {
			return r, err
		}
	}
	alreadyReclaimable := expected && current.Volume() != nil && current.Volume().Reclaimable()
	if r.Volume() != nil && r.Volume().Reclaimable() && !alreadyReclaimable {
		policy := r.Volume().Reclaim
		if err := c.rewrite(ctx, r, kv, registry.RetainVolume()); err != nil {
			return nil, err
		}
		c.say("%s has the reclaim policy Retain, not %s as before, so that nothing here can destroy its data.", c.Name(r.Key), policy)
		if current == nil {
			c.say("Check that the disk of %s still exists: it may have been reclaimed meanwhile.", c.Name(r.Key))
		} else if same, err := c.alreadyStored(ctx, r); err != nil || same {
			return r, err
		}
	}
	if r.Resource == registry.Volumes && r.Is(cluster.Locked) {
		c.addObjection(Unverifiable, r.Key, "%s cannot be set to Retain, and may be reclaimed when it returns: it is %v", c.Name(r.Key), r.Fault.Err)
	}
	c.returning[r.Key], c.offered, c.unsorted = r, append(c.offered, r), true
	return r, nil
}

func (c *restoreSet) rewrite(ctx context.Context, r *restoredObject, kv etcdstore.KeyValue, edits ...registry.Edit) error {
	value, err := c.Store.Read(ctx, kv)
	if err == nil {
		value, err = value.Edit(edits...)
	}
	if err == nil {
		kv.Value, err = c.Store.Seal(ctx, kv.Key, value)
	}
	if err != nil {
		return fmt.Errorf("editing %s: %w", kv.Key, err)
	}
	r.Object, r.value = cluster.Read(ctx, c.Store, kv), kv.Value
	return nil
}

// alreadyStored reports whether the key already holds the returning object. It ignores encryption, and a generation that an
// overwrite has raised.
func (c *restoreSet) alreadyStored(ctx context.Context, r *restoredObject) (bool, error) {
	now, err := stored(ctx, c.Store, r.Key)
	if err != nil || bytes.Equal(now.Value, r.value) {
		return err == nil, err
	}
	ours, ourErr := c.Store.Read(ctx, etcdstore.KeyValue{Key: r.Key, Value: r.value})
	theirs, theirErr := c.Store.Read(ctx, now)
	if ourErr == nil && theirErr == nil && !r.expected && generation(theirs) > generation(ours) {
		ours, ourErr = ours.Edit(registry.SetGeneration(generation(theirs)))
	}
	return ourErr == nil && theirErr == nil && bytes.Equal(ours.Bytes(), theirs.Bytes()), nil
}

func (c *restoreSet) drop(r *restoredObject, why string) {
	delete(c.returning, r.Key)
	c.skip(r.Key, why)
}

// dropExpired leaves out keys whose etcd lease has run out: they would be gone by now, and a put would fail.
func (c *restoreSet) dropExpired(ctx context.Context) error {
	server, live := c.Store.Source.(etcdstore.Leases)
	alive := map[int64]bool{0: true}
	for _, r := range c.sorted() {
		if _, asked := alive[r.Lease]; !asked && live {
			var err error
			if alive[r.Lease], err = server.LeaseAlive(ctx, r.Lease); err != nil {
				return err
			}
		}
		if live && !alive[r.Lease] {
			c.drop(r, "its etcd lease has expired")
		}
	}
	return nil
}

// stages settles conflicts, and orders what is left after any removals.
func (c *restoreSet) stages(ctx context.Context) ([][]Change, error) {
	for key := range c.progress.Rejected {
		if c.returns(key) && c.skipsRejected(key) {
			delete(c.returning, key)
		}
	}
	if err := cmp.Or(c.dropExpired(ctx), c.dropTooLarge(ctx)); err != nil {
		return nil, err
	}
	offered := c.sorted()
	c.guardConflicts()
	c.guardOperators(ctx)
	if err := c.noteDifferences(ctx, offered); err != nil {
		return nil, err
	}
	c.removeOverwritten()
	c.sayIfOutOfRange()
	stages, err := c.removal.stages(ctx)
	if err != nil {
		return nil, err
	}
	retains, err := c.protectVolumes(ctx)
	if err != nil {
		return nil, err
	}
	stages = slices.Insert(stages, 0, retains)
	for i := range stages {
		// A key that returns is written once.
		stages[i] = slices.DeleteFunc(stages[i], func(change Change) bool { return c.returns(change.Key) })
	}
	c.detachDependents(ctx)
	for _, tier := range c.tiers() {
		var changes []Change
		for _, r := range tier {
			change, err := c.change(ctx, r)
			if err != nil {
				return nil, err
			}
			changes = append(changes, change)
			c.sayIfPodReturns(r)
		}
		stages = append(stages, changes)
	}
	return stages, nil
}

func (c *restoreSet) sayIfPodReturns(r *restoredObject) {
	if pod := r.Pod(); pod != nil && pod.Node != "" && !pod.Finished() && !r.IsMirror() && r.current == nil {
		c.say("A pod that returns gets new containers only if the old ones have stopped, and its restartPolicy is not Never. " +
			"If they are still in their grace period, the kubelet kills them at its end, and leaves the pod Failed for good.")
	}
}

// removeOverwritten passes each object that is replaced by one with another UID to the removal, so that the guards see it and its
// dependents go.
func (c *restoreSet) removeOverwritten() {
	for _, r := range c.sorted() {
		switch {
		case r.current == nil || r.current.Opaque() || r.Opaque():
		case r.current.UID != r.UID:
			c.removal.addOverwritten(r.current)
		case r.Deletion != nil && r.current.Deletion == nil:
			c.say("%s resumes its deletion, and controllers will finish that.", c.Name(r.Key))
		}
	}
}

// protectVolumes handles the volumes with the policy Delete that returning claims bind again. It sets Retain if the claim has
// owners, because the garbage collector may delete the claim before it sees them, or if --retain-volumes was given.
func (c *restoreSet) protectVolumes(ctx context.Context) (changes []Change, err error) {
	for _, r := range c.sorted() {
		pv := c.volumeOf(r)
		if pv == nil || pv.Fault != nil || !pv.Volume().Reclaimable() {
			continue
		}
		if r.current == nil {
			c.say("%s has outlived its claim with the reclaim policy %s, so its disk may already have been erased. It is bound to %s again.", c.Name(pv.Key), pv.Volume().Reclaim, c.Name(r.Key))
		}
		if len(r.Owners) == 0 && (!c.retainsAll || r.current != nil) {
			if r.current == nil {
				c.say("%s keeps the policy %s, and a reclaim that has begun goes on. --retain-volumes sets Retain first.", c.Name(pv.Key), pv.Volume().Reclaim)
			}
			continue
		}
		retains, err := c.retain(ctx, pv)
		if err != nil {
			return nil, err
		}
		changes = append(changes, retains...)
	}
	return changes, nil
}

// volumeOf is the volume that a returning claim names, if it exists and is not returning too.
func (c *restoreSet) volumeOf(r *restoredObject) *cluster.Object {
	if claim := r.Claim(); claim != nil && !c.returns(c.Key(cluster.VolumeRef(claim.Volume))) {
		return c.Find(cluster.VolumeRef(claim.Volume))
	}
	return nil
}

func (c *restoreSet) change(ctx context.Context, r *restoredObject) (Change, error) {
	// The hash is of the unencrypted value, because encryption gives different bytes each time.
	plain := r.value
	value, readErr := c.Store.Read(ctx, etcdstore.KeyValue{Key: r.Key, Value: r.value})
	if readErr == nil {
		plain = value.Bytes()
		c.sayIfPruned(value)
	}
	change := Change{Action: backup.Create, Key: r.Key, UID: r.UID, Value: r.value, Lease: r.Lease, Hash: hash(plain), summary: r.Object}
	if r.detached != nil {
		change.Value = r.detached
		change.Whole = r.value
	}
	if r.current != nil {
		change.Action, change.UID, change.ModRevision, change.overwrites = backup.Update, Identity(r.current), r.current.ModRevision, c.Overwrite
		if r.current.Is(cluster.Unreadable) {
			change.Edit = ReplaceUnreadable
		}
	}
	volumes := []*cluster.Object{c.volumeOf(r)}
	if r.current.Claim() != nil {
		volumes = append(volumes, c.VolumeOf(r.current))
	}
	for _, pv := range slices.Compact(volumes) {
		if pv != nil {
			change.Relies = append(change.Relies, etcdstore.Guard{Key: pv.Key, ModRevision: pv.ModRevision})
		}
	}
	if claim := r.Claim(); claim != nil && claim.Volume != "" && volumes[0] == nil && !c.returns(c.Key(cluster.VolumeRef(claim.Volume))) {
		c.say("%s will be Lost, as its volume %s is gone.", c.Name(r.Key), claim.Volume)
	}
	if ns := cluster.NamespaceRef(r.Namespace); r.Namespace != "" && c.Find(ns) == nil && !c.returns(c.Key(ns)) {
		c.say("The namespace %s does not exist, so what returns to it is orphaned.", r.Namespace)
	}
	if service := r.Service(); service != nil && len(service.NodePorts) > 0 && r.current == nil {
		c.say("The node ports of %s may be unreserved for about 2 minutes: create no NodePort Service until then.", c.Name(r.Key))
	}
	// Only an overwrite needs a higher generation. An undo of an update that nobody has changed since puts back the exact bytes.
	if r.current == nil || r.expected || r.Fault != nil || r.current.Fault != nil || generation(value) == 0 {
		return change, nil
	}
	now, err := stored(ctx, c.Store, r.Key)
	if err != nil {
		return change, err
	}
	if r.detached != nil {
		if value, err = withoutOwners(value, r.Owners); err != nil {
			return change, err
		}
	}
	change.rewrite = overwriteWith(value)
	return change.against(ctx, c.Store, now)
}
