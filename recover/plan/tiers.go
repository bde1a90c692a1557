package plan

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

// tiers orders what returns so that controllers leave it alone.
//
// The garbage collector deletes a dependent that it sees before its owner, even within one
// transaction. A Namespace comes after its content, because while it is absent no controller can
// create duplicates in it.
func (c *restoreSet) tiers() [][]*restoredObject {
	all := c.sorted()
	content := map[string][]*restoredObject{}
	for _, r := range all {
		if r.Namespace != "" && !c.ownedByNamespace(r, map[*restoredObject]bool{}) {
			content[r.Namespace] = append(content[r.Namespace], r)
		}
	}
	depth := map[*restoredObject]int{}
	var place func(*restoredObject) int
	place = func(r *restoredObject) int {
		if known, ok := depth[r]; ok {
			return known
		}
		depth[r] = 0 // cuts a cycle of owners
		before := c.prerequisites(r)
		if r.Resource == registry.Namespaces {
			before = append(before, content[r.Name]...)
		}
		tier := 0
		for _, earlier := range before {
			tier = max(tier, place(earlier)+1)
		}
		depth[r] = tier
		return tier
	}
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

func (c *restoreSet) ownedByNamespace(r *restoredObject, seen map[*restoredObject]bool) bool {
	seen[r] = true
	for _, owner := range c.returningOwners(r) {
		if owner.Resource == registry.Namespaces || (!seen[owner] && c.ownedByNamespace(owner, seen)) {
			return true
		}
	}
	return false
}
