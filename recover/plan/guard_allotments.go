package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// allotmentConflicts says, by key, why a returning Node or ResourceClaim cannot have its pod range or its devices back. Of two that
// return with the same one, the later to be written keeps it.
func (c *restoreSet) allotmentConflicts() map[string]string {
	returning := map[registry.Resource][]*cluster.Object{}
	for _, r := range c.sorted() {
		if r.HasAllotment() {
			returning[r.Resource] = append(returning[r.Resource], r.Object)
		}
	}
	conflicts := map[string]string{}
	for _, resource := range []registry.Resource{registry.Nodes, cluster.DeviceClaims} {
		if len(returning[resource]) == 0 {
			continue
		}
		var given cluster.Allotments
		for _, o := range c.All(resource) {
			given.Add(o)
		}
		hidden := cluster.Where(c.All(resource), func(o *cluster.Object) bool { return o.Opaque() && !c.returns(o.Key) })
		slices.SortStableFunc(returning[resource], func(a, b *cluster.Object) int { return cmp.Compare(b.ModRevision, a.ModRevision) })
		for _, o := range returning[resource] {
			if rival, what := given.Rival(o); rival != nil {
				conflicts[o.Key] = fmt.Sprintf("had the %s, which has been given to %s", what, c.Name(rival.Key))
				continue
			}
			given.Add(o)
			if len(hidden) > 0 && c.Get(o.Key) == nil {
				c.addObjection(Unverifiable, o.Key, "what %s was given may be another's now: %s cannot be read", c.Name(o.Key), c.Some(hidden))
			}
		}
	}
	return conflicts
}
