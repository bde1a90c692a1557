package forecast

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Collects reports whether the garbage collector is due to delete an object, because all its owners are gone.
func (m *Model) Collects(o *cluster.Object) bool { return m.ownerless(o) && m.UnservedOwner(o) == nil }

// UnservedOwner finds an owner whose kind is not served in the version that the reference names, or nil. The garbage collector
// cannot look such an owner up, and so leaves the object alone.
func (m *Model) UnservedOwner(o *cluster.Object) *registry.Owner { return m.unservedOwner(o) }

func (l *lookups) unservedOwner(o *cluster.Object) *registry.Owner {
	if i := slices.IndexFunc(o.Owners, func(ref registry.Owner) bool { return l.unserved(o, ref) }); i >= 0 {
		return &o.Owners[i]
	}
	return nil
}

// Doomed reports whether a purge or the garbage collector is trying to delete an object.
func (m *Model) Doomed(o *cluster.Object) bool { return m.doomed(o) }
