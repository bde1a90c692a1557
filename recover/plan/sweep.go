package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Scope says which objects a sweep reaches.
type Scope string

const (
	// Inside is the content of the Namespace or CRD at the sweep's key, or the pods and attachments of that Node.
	Inside Scope = "inside"
	// Dependents is the object at the sweep's key, or every target if it has none, and whatever these own, directly
	// or not. It also reaches what is owned by any other object that the operation changes in the same way.
	Dependents Scope = "dependents"
	// Volumes is the PersistentVolumes of the claims that the operation removes or brings back.
	Volumes Scope = "volumes"
)

// Sweep is a place where an operation may make one kind of change to keys that were not shown.
// Controllers go on creating, marking and collecting objects while the operator reads the plan.
type Sweep struct {
	Action backup.Action `json:"action"`
	Edit   EditName      `json:"edit,omitempty"`
	Scope  Scope         `json:"scope"`
	Key    string        `json:"key,omitempty"`
	// Text is the sweep in one line.
	Text string `json:"text"`
}

func (b *builder) allow(sweep Sweep) {
	if !b.allowed[sweep] {
		b.allowed[sweep], b.plan.Sweeps = true, append(b.plan.Sweeps, sweep)
	}
}

func (b *builder) allowRetains() {
	b.allow(Sweep{Action: backup.Update, Edit: editRetain, Scope: Volumes, Text: "setting Retain on the volumes of further claims"})
}

// describeInside words the scope [Inside].
func (b *builder) describeInside(key string) string {
	if ref, _ := b.Store.Layout.Parse(key); ref.Resource == registry.Nodes {
		return "of the pods and attachments on " + b.Name(key)
	}
	return "inside " + b.Name(key)
}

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
	climbs := slices.ContainsFunc(sweeps, func(sweep Sweep) bool { return sweep.Scope == Dependents })
	seen := map[*cluster.Object]bool{o: true}
	for queue := []*cluster.Object{o}; len(queue) > 0; queue = queue[1:] {
		if slices.ContainsFunc(sweeps, func(sweep Sweep) bool { return s.holds(sweep, queue[0], queue[0] != o) }) {
			return true
		}
		for _, owner := range queue[0].Owners {
			ref, known := s.index.OwnerRef(queue[0], owner)
			if !known || !climbs {
				continue
			}
			if above := s.find(s.index.Key(ref)); above != nil && above.UID == owner.UID && !seen[above] {
				seen[above], queue = true, append(queue, above)
			}
		}
	}
	return false
}

// holds looks at one object, which is either the one to be changed or one of its owners.
func (s *sweeper) holds(sweep Sweep, o *cluster.Object, asOwner bool) bool {
	switch sweep.Scope {
	case Inside:
		container, _ := s.index.Store.Layout.Parse(sweep.Key)
		return isInside(o, container)
	case Dependents:
		// A later object of a target's name is not the target, so only a return may be of the target itself.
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
