package forecast

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Collects reports whether the garbage collector is due to delete an object, because all its owners are gone.
func (m *Model) Collects(o *cluster.Object) bool { return m.ownerless(o) && m.UnservedOwner(o) == nil }

// UnservedOwner is an owner whose kind no API serves in the version that the reference names, or nil. The collector cannot look that up, and so leaves the object alone.
func (m *Model) UnservedOwner(o *cluster.Object) *registry.Owner {
	if i := slices.IndexFunc(o.Owners, func(ref registry.Owner) bool { return m.unserved(o, ref) }); i >= 0 {
		return &o.Owners[i]
	}
	return nil
}

// Doomed reports whether a purge or the garbage collector is trying to delete an object.
func (m *Model) Doomed(o *cluster.Object) bool { return m.doomed(o) }
