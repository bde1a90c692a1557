package plan

import (
	"bytes"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// An operator that sees an owner without its dependents makes new ones, and the garbage collector deletes a dependent that it sees
// without its owner. So a dependent returns first and detached, which is without its owner references. Once its owners are back, a
// later plan attaches it again.

// detachDependents works out the detached value of each object that can return before its owners.
func (c *restoreSet) detachDependents(ctx context.Context) {
	for _, r := range c.sorted() {
		if !c.canDetach(r) {
			continue
		}
		value, err := c.Store.Read(ctx, etcdstore.KeyValue{Key: r.Key, Value: r.value})
		if err == nil {
			value, err = withoutOwners(value, r.Owners)
		}
		if err != nil {
			continue // what cannot be edited returns as it is, after its owners
		}
		if sealed, err := c.Store.Seal(ctx, r.Key, value); err == nil {
			r.detached = sealed
			c.say("Owner references return in a further stage, so that no dependent is collected meanwhile.")
		}
	}
}

func (c *restoreSet) canDetach(r *restoredObject) bool {
	owners := c.returningOwners(r)
	switch {
	case len(owners) == 0 || r.Fault != nil:
		return false
	case r.current != nil && r.current.UID == r.UID:
		return false // it is there for its owner to find
	case generated.Transient(c.Index, r.Object) != "":
		return false // it holds nothing, and an EndpointSlice without its owner is deleted
	}
	// A deletion that resumes must find the references that it left.
	return r.Deletion == nil && !slices.ContainsFunc(owners, func(owner *restoredObject) bool { return owner.Deletion != nil })
}

func withoutOwners(value registry.Value, owners []registry.Owner) (registry.Value, error) {
	var edits []registry.Edit
	for _, owner := range owners {
		edits = append(edits, registry.RemoveOwner(owner.UID))
	}
	return value.Edit(edits...)
}

// attachDependents adds the stage that gives detached objects their references back. It waits for every other stage but that of
// a Namespace, whose return lets the controllers in.
func (b *builder) attachDependents(ctx context.Context) error {
	if len(b.progress.Detached) == 0 {
		return nil
	}
	// A resumed run does not list the keys that an earlier one has created.
	b.allow(Sweep{Action: backup.Update, Edit: Attach, Scope: Dependents, Text: "returns of the owner references of what is already back without them"})
	isNamespace := func(change Change) bool {
		return change.summary != nil && change.summary.Resource == registry.Namespaces
	}
	if len(b.plan.Stages) > 0 && !slices.ContainsFunc(b.plan.Stages[0], isNamespace) {
		return nil
	}
	pending := map[string]bool{}
	for _, change := range b.plan.Changes() {
		pending[change.Key] = true
	}
	var stage []Change
	for _, key := range slices.Sorted(maps.Keys(b.progress.Detached)) {
		kv := etcdstore.KeyValue{Key: key, Value: b.progress.Detached[key]}
		whole, current := cluster.Read(ctx, b.Store, kv), b.Get(key)
		switch {
		case current == nil || current.Fault != nil || b.progress.Rejected[key] != nil:
		case whole.Fault != nil:
			b.plan.Unmet = append(b.plan.Unmet, Unmet{Key: key, Why: Unreadable})
		case current.UID != whole.UID || !lacksReferences(current, whole) || b.awaitsOwner(whole, pending):
		case !b.hasLivingOwner(whole):
			b.skip(key, "it is back without its owner references, as its owner is not, and it would be collected")
		default:
			change, err := b.attach(ctx, current, whole, kv)
			if err != nil {
				return err
			}
			stage = append(stage, change)
		}
	}
	if len(stage) > 0 {
		b.plan.Stages = slices.Insert(b.plan.Stages, 0, stage)
	}
	return nil
}

func lacksReferences(current, whole *cluster.Object) bool {
	return slices.ContainsFunc(whole.Owners, func(owner registry.Owner) bool { return canAdd(current.Owners, owner) })
}

// canAdd is false for a reference that a controller has put back itself, and for a second controller, which is invalid.
func canAdd(present []registry.Owner, owner registry.Owner) bool {
	return !slices.ContainsFunc(present, func(other registry.Owner) bool {
		return other.UID == owner.UID || (other.Controller && owner.Controller)
	})
}

func (b *builder) awaitsOwner(o *cluster.Object, pending map[string]bool) bool {
	return slices.ContainsFunc(o.Owners, func(owner registry.Owner) bool {
		ref, known := b.OwnerRef(o, owner)
		return known && pending[b.Key(ref)]
	})
}

func (b *builder) hasLivingOwner(o *cluster.Object) bool {
	return slices.ContainsFunc(o.Owners, func(owner registry.Owner) bool {
		found, gone := b.Owner(o, owner)
		return !gone && (found == nil || found.Deletion == nil)
	})
}

// attach adds the references of whole to current. If nobody has written to that meanwhile, the key gets whole's very bytes.
func (b *builder) attach(ctx context.Context, current, whole *cluster.Object, kv etcdstore.KeyValue) (Change, error) {
	value, err := b.Store.Read(ctx, kv)
	if err != nil {
		return Change{}, err
	}
	meta, err := value.ObjectMeta()
	if err != nil {
		return Change{}, err
	}
	missing := slices.DeleteFunc(meta.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return !canAdd(current.Owners, registry.Owner{UID: ref.UID, Controller: ref.Controller != nil && *ref.Controller})
	})
	add := func(now registry.Value) (registry.Value, error) { return now.AddOwners(missing...) }
	change, err := b.update(ctx, current, partialEdit{name: Attach, apply: add})
	if err != nil {
		return Change{}, err
	}
	detached, err := withoutOwners(value, whole.Owners)
	if err == nil && bytes.Equal(detached.Bytes(), change.over.Bytes()) {
		change.Value = kv.Value
	}
	return change, err
}
