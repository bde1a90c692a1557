package plan

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
)

// tiers orders what returns so that controllers leave it alone.
//
// The garbage collector deletes a dependent that it sees before its owner, even within one
// transaction. A Namespace comes after its content, because while it is absent no controller can
// create duplicates in it.
func (c *restoreSet) tiers() [][]*restoredObject {
	all := c.sorted()
	content, afterNamespace := map[string][]*restoredObject{}, c.ownedByNamespaces(all)
	for _, r := range all {
		if r.Namespace != "" && !afterNamespace[r] {
			content[r.Namespace] = append(content[r.Namespace], r)
		}
	}
	place := graph.Fold(func(r *restoredObject) (tier int, before []*restoredObject) {
		if before = c.prerequisites(r); r.Resource == registry.Namespaces {
			before = append(before, content[r.Name]...)
		}
		return 0, before
	}, func(tier, earlier int) int { return max(tier, earlier+1) })
	var tiers [][]*restoredObject
	put := func(r *restoredObject, tier int) {
		for len(tiers) <= tier {
			tiers = append(tiers, nil)
		}
		tiers[tier] = append(tiers[tier], r)
	}
	for _, r := range all {
		if r.Resource != registry.VolumeAttachments {
			put(r, place(r))
		}
	}
	// An attachment that no pod needs is detached at once, so it comes with the last of the pods.
	last := max(0, len(tiers)-1)
	for _, r := range all {
		if r.Resource == registry.VolumeAttachments {
			put(r, last)
		}
	}
	return tiers
}

// prerequisites are the returning objects that must be seen before r.
func (c *restoreSet) prerequisites(r *restoredObject) (before []*restoredObject) {
	for _, ref := range forecast.Needs(r.Object) {
		if earlier := c.returning[c.Key(ref)]; earlier != nil {
			before = append(before, earlier)
		}
	}
	return append(before, c.returningOwners(r)...)
}

func (c *restoreSet) returningOwners(r *restoredObject) (owners []*restoredObject) {
	if c.byUID == nil {
		c.byUID = map[types.UID]*restoredObject{}
		for _, other := range c.sorted() {
			c.byUID[other.UID] = other
		}
	}
	for _, ref := range r.Owners {
		if owner := c.byUID[ref.UID]; owner != nil && c.returns(owner.Key) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// ownedByNamespaces gives the returning Namespaces, and all that they own, directly or not.
func (c *restoreSet) ownedByNamespaces(all []*restoredObject) map[*restoredObject]bool {
	var namespaces []*restoredObject
	dependents := map[*restoredObject][]*restoredObject{}
	for _, r := range all {
		if r.Resource == registry.Namespaces {
			namespaces = append(namespaces, r)
		}
		for _, owner := range c.returningOwners(r) {
			dependents[owner] = append(dependents[owner], r)
		}
	}
	return graph.Reach(namespaces, func(r *restoredObject) []*restoredObject { return dependents[r] })
}
