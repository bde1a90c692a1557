package plan

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// lacksOwners reports whether an object would return with owners that are all gone, and stay gone.
func (c *restoreSet) lacksOwners(r *restoredObject) bool {
	return len(r.Owners) > 0 && len(c.returningOwners(r)) == 0 && !slices.ContainsFunc(r.Owners, func(owner registry.Owner) bool {
		_, gone := c.Owner(r.Object, owner)
		return !gone
	})
}

// ownerConflict says why the garbage collector would take a returning object, if it would.
func (c *restoreSet) ownerConflict(r *restoredObject) string {
	if r.ownerless || !c.lacksOwners(r) || (r.current != nil && c.ownerless(r.current)) {
		return ""
	}
	if owner := c.model().UnservedOwner(r.Object); owner != nil && !c.definitionReturns(*owner) {
		c.say("The owner %s %s of %s is gone, and its kind is not served, so the garbage collector leaves it alone. It deletes it once %s is served again.",
			owner.Kind, owner.Name, c.Name(r.Key), owner.APIVersion)
		return ""
	}
	return fmt.Sprintf("would be collected at once, as its owner %s %s is gone. With --drop-owners, restore or undelete brings it back without that reference", r.Owners[0].Kind, r.Owners[0].Name)
}

func (c *restoreSet) definitionReturns(owner registry.Owner) bool {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	if c.returningKinds == nil {
		c.returningKinds = map[schema.GroupKind]bool{}
		for _, r := range c.sorted() {
			if d := r.Definition(); d != nil {
				c.returningKinds[schema.GroupKind{Group: d.Group, Kind: d.Kind}] = true
			}
		}
	}
	return c.returningKinds[kind]
}

// dropGoneOwners strips the owner references of each returning object whose owners are all gone, so that the garbage collector
// leaves it alone.
func (c *restoreSet) dropGoneOwners(ctx context.Context) error {
	for _, r := range c.sorted() {
		if !c.lacksOwners(r) {
			continue
		}
		c.say("%s returns without its reference to %s %s, which is gone. Nothing owns it then, unless a controller adopts it.", c.Name(r.Key), r.Owners[0].Kind, r.Owners[0].Name)
		var edits []registry.Edit
		for _, owner := range r.Owners {
			edits = append(edits, registry.RemoveOwner(owner.UID))
		}
		if err := c.rewrite(ctx, r, etcdstore.KeyValue{Key: r.Key, Value: r.value, Lease: r.Lease}, edits...); err != nil {
			return err
		}
	}
	return nil
}
