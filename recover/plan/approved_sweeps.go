package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// sweeper decides which sweep an object lies in. It goes by the object's own key and references, and
// shares nothing with the code that plans, so that a fault there cannot widen what was approved.
type sweeper struct {
	index   *cluster.Index
	sweeps  []Sweep
	targets map[string]bool
	// changes holds, by key, what the operation has changed or is approved to change.
	changes map[string]ApprovedKey
	// owners holds the same by UID.
	owners map[types.UID]backup.Action
	// arriving summarises what the plan creates, which the index does not hold yet.
	arriving func(key string) *cluster.Object
}

// find returns the object at a key, now or once the plan has created it.
func (s *sweeper) find(key string) *cluster.Object {
	if o := s.index.Get(key); o != nil {
		return o
	}
	return s.arriving(key)
}

// reaches reports whether any sweep reaches the object at a key.
func (s *sweeper) reaches(key string) bool {
	return slices.ContainsFunc(s.sweeps, func(sweep Sweep) bool { return s.allows(sweep.Action, sweep.Edit, key) })
}

// allows reports whether a sweep lets this kind of change be made to the object at a key.
func (s *sweeper) allows(action backup.Action, edit EditName, key string) bool {
	o := s.find(key)
	if o == nil {
		return false
	}
	sweeps := slices.DeleteFunc(slices.Clone(s.sweeps), func(sweep Sweep) bool { return sweep.Action != action || sweep.Edit != edit })
	followsOwners := slices.ContainsFunc(sweeps, func(sweep Sweep) bool { return sweep.Scope == Dependents })
	seen := map[*cluster.Object]bool{o: true}
	for queue := []*cluster.Object{o}; len(queue) > 0; queue = queue[1:] {
		if slices.ContainsFunc(sweeps, func(sweep Sweep) bool { return s.covers(sweep, queue[0], queue[0] != o) }) {
			return true
		}
		for _, owner := range queue[0].Owners {
			ref, known := s.index.OwnerRef(queue[0], owner)
			if !known || !followsOwners {
				continue
			}
			if above := s.find(s.index.Key(ref)); above != nil && above.UID == owner.UID && !seen[above] {
				seen[above], queue = true, append(queue, above)
			}
		}
	}
	return false
}

// covers reports whether one sweep applies to o, which is either the object to be changed or, with asOwner set, one of its owners.
func (s *sweeper) covers(sweep Sweep, o *cluster.Object, asOwner bool) bool {
	switch sweep.Scope {
	case Inside:
		container, _ := s.index.Store.Layout.Parse(sweep.Key)
		return isInside(o, container)
	case Dependents:
		// Only a create may touch the target itself. Any other change could hit a newer object that has taken the target's name.
		if named := o.Key == sweep.Key || (sweep.Key == "" && s.targets[o.Key]); named && (asOwner || sweep.Action == backup.Create) {
			return sweep.Action != backup.Delete || s.changes[o.Key].UID == Identity(o)
		}
		return slices.ContainsFunc(o.Owners, func(owner registry.Owner) bool { return s.owners[owner.UID] == sweep.causedBy() })
	case Volumes:
		if o.Volume() == nil || o.Volume().Claim.Name == "" {
			return false
		}
		claim := s.index.Key(o.Volume().Claim)
		_, shown := s.changes[claim]
		return shown || s.allows(backup.Delete, "", claim) || s.allows(backup.Create, "", claim)
	}
	return false
}

// causedBy is what the operation does to an owner whose dependents the sweep then reaches.
func (s Sweep) causedBy() backup.Action {
	if s.Edit == editRemoveOwners {
		return backup.Delete
	}
	return s.Action
}

func isInside(o *cluster.Object, container registry.Ref) bool {
	switch container.Resource {
	case registry.Namespaces:
		return o.Namespace == container.Name
	case registry.Definitions:
		return string(o.Resource) == container.Name
	case registry.Nodes:
		return (o.Pod() != nil && o.Pod().Node == container.Name) || (o.Attachment() != nil && o.Attachment().Node == container.Name)
	}
	return false
}
