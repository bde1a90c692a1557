package forecast

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Removals lists what the change and its sweep remove from etcd, in a safe order. Owners come before their dependents, so
// that no controller replaces what has just gone. Claims and volumes come last, when their pods have gone.
func (f *Forecast) Removals() []Departure {
	removals := slices.DeleteFunc(slices.Clone(f.Departures), func(d Departure) bool { return !d.Removed })
	above := make(map[*cluster.Object]*cluster.Object, len(removals))
	for _, d := range removals {
		above[d.Object] = d.Cause
	}
	for _, d := range removals {
		if o := d.Object; len(o.Owners) > 0 {
			owner, _ := f.index.Owner(o, *cmp.Or(o.Controller(), &o.Owners[0]))
			if _, goes := above[owner]; goes {
				above[o] = owner
			}
		}
	}
	depth := make(map[*cluster.Object]int, len(removals))
	var path []*cluster.Object
	for _, d := range removals {
		o := d.Object
		for path = path[:0]; o != nil && depth[o] == 0; o = above[o] {
			depth[o] = 1
			path = append(path, o) // the mark ends a cycle of owners
		}
		known := depth[o]
		for i, below := range path {
			depth[below] = known + len(path) - i
		}
	}
	for i, d := range removals {
		removals[i].rank = depth[d.Object]
		if d.Object.Resource == registry.Claims || d.Object.Resource == registry.Volumes {
			removals[i].rank = math.MaxInt
		}
	}
	slices.SortFunc(removals, func(a, b Departure) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), strings.Compare(a.Object.Key, b.Object.Key))
	})
	return removals
}
