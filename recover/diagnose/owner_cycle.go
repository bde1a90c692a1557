package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// findOwnerCycles gives the objects that wait for each other under foreground deletion. The garbage collector breaks such a cycle
// only as it deletes the last of them itself, so one that is complete is there for good.
func (p *pass) findOwnerCycles() map[*cluster.Object][]*cluster.Object {
	waits := func(o *cluster.Object) bool { return o.Deletion != nil && o.HasFinalizer(finalizer.Foreground) }
	return graph.Cycles(cluster.Where(p.Objects(), waits), func(o *cluster.Object) []*cluster.Object {
		return cluster.Where(p.model.WaitsFor(o, finalizer.Foreground), waits)
	})
}

func (p *pass) inOwnerCycle(o *cluster.Object) bool { return len(p.ownerCycles()[o]) > 0 }

// describeCycle completes "It is ..." for an object that is in one.
func (p *pass) describeCycle(o *cluster.Object) string {
	cycle := p.ownerCycles()[o]
	switch len(cycle) {
	case 1:
		return "in a cycle of owners: it owns itself, so its foreground deletion waits for ever"
	case 2:
		other := cycle[1-slices.Index(cycle, o)]
		return "in a cycle of owners: it and " + p.Name(other.Key) + " own each other, so under foreground deletion each waits for the other for ever"
	}
	return "in a cycle of owners, each of which waits for the next for ever under foreground deletion: " + p.Some(cycle)
}
