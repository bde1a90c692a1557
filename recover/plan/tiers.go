package plan

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ownerLevels is how many levels of owners, from the top, get a stage each. All that lies deeper shares one, so that the number of
// stages does not grow with the depth.
const ownerLevels = 3

// tiers orders what returns so that controllers leave it alone.
//
// An object comes after its prerequisites and, where that allows, after what its controller would otherwise make anew. A Namespace
// comes after its content, because while it is absent no controller can create duplicates in it.
func (c *restoreSet) tiers() [][]*restoredObject {
	all := c.sorted()
	content, afterNamespace := map[string][]*restoredObject{}, c.boundToNamespaces(all)
	for _, r := range all {
		if r.Namespace != "" && !afterNamespace[r] {
			content[r.Namespace] = append(content[r.Namespace], r)
		}
	}
	earliest := c.afterDependents(all)
	place := graph.Fold(func(r *restoredObject) (tier int, before []*restoredObject) {
		if before = c.prerequisites(r); r.Resource == registry.Namespaces {
			before = append(before, content[r.Name]...)
		}
		return earliest(r), before
	}, oneLater)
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

func oneLater(tier, earlier int) int { return max(tier, earlier+1) }

// standing is an object's tier, and its rank among owners: 0 for storage, and highest for an object that nothing owns.
type standing struct{ tier, rank int }

// afterDependents gives the first tier in which an object finds all that its controller would otherwise make. Ranks count from the
// top, so that they stay the same when the rest is planned again.
func (c *restoreSet) afterDependents(all []*restoredObject) func(*restoredObject) int {
	needs := graph.Fold(func(r *restoredObject) (int, []*restoredObject) { return 0, c.prerequisites(r) }, oneLater)
	depth := graph.Fold(func(r *restoredObject) (int, []*restoredObject) { return 0, c.returningOwners(r) }, oneLater)
	rank := func(r *restoredObject) int {
		if r.detached != nil && isStorage(r.Object) {
			return 0
		}
		return 1 + ownerLevels - min(depth(r), ownerLevels)
	}
	dependents := map[*restoredObject][]*restoredObject{}
	// afterStorage is, by namespace, the first tier after its Secrets, ConfigMaps and claims.
	afterStorage := map[string]int{}
	for _, r := range all {
		if r.Namespace != "" && c.Find(cluster.NamespaceRef(r.Namespace)) == nil {
			continue // no controller can write there yet
		}
		if isStorage(r.Object) {
			afterStorage[r.Namespace] = oneLater(afterStorage[r.Namespace], needs(r))
		}
		for _, owner := range c.returningOwners(r) {
			if r.detached != nil && rank(r) <= rank(owner) {
				dependents[owner] = append(dependents[owner], r)
			}
		}
	}
	place := graph.Fold(func(r *restoredObject) (standing, []*restoredObject) {
		own := standing{tier: needs(r), rank: rank(r)}
		// These make storage that they often do not own: a Certificate its Secret, and a StatefulSet its claims.
		if r.StatefulSet() != nil || !c.Catalog.Builtin(r.Resource) {
			own.tier = max(own.tier, afterStorage[r.Namespace])
		}
		return own, dependents[r]
	}, func(own, dependent standing) standing {
		if dependent.rank < own.rank {
			dependent.tier++
		}
		own.tier = max(own.tier, dependent.tier)
		return own
	})
	return func(r *restoredObject) int { return place(r).tier }
}

// prerequisites are the returning objects that must be seen before r. The garbage collector deletes a dependent that it sees
// before its owner, even within one transaction.
func (c *restoreSet) prerequisites(r *restoredObject) (before []*restoredObject) {
	for _, ref := range forecast.Needs(r.Object) {
		if earlier := c.returning[c.Key(ref)]; earlier != nil {
			before = append(before, earlier)
		}
	}
	if r.detached != nil {
		return before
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

// boundToNamespaces gives the returning Namespaces, and all that must come after them, directly or not.
func (c *restoreSet) boundToNamespaces(all []*restoredObject) map[*restoredObject]bool {
	var namespaces []*restoredObject
	dependents := map[*restoredObject][]*restoredObject{}
	for _, r := range all {
		if r.Resource == registry.Namespaces {
			namespaces = append(namespaces, r)
		}
		for _, earlier := range c.prerequisites(r) {
			dependents[earlier] = append(dependents[earlier], r)
		}
	}
	return graph.Reach(namespaces, func(r *restoredObject) []*restoredObject { return dependents[r] })
}
