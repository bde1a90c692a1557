package plan

import (
	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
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

// allow adds a sweep to the plan, unless it is there already.
func (b *builder) allow(sweep Sweep) {
	if !b.allowed[sweep] {
		b.allowed[sweep], b.plan.Sweeps = true, append(b.plan.Sweeps, sweep)
	}
}

func (b *builder) allowRetains() {
	b.allow(Sweep{Action: backup.Update, Edit: editRetain, Scope: Volumes, Text: "setting Retain on the volumes of further claims"})
}

// describeInside puts the scope [Inside] into words, for a sweep's Text.
func (b *builder) describeInside(key string) string {
	if ref, _ := b.Store.Layout.Parse(key); ref.Resource == registry.Nodes {
		return "of the pods and attachments on " + b.Name(key)
	}
	return "inside " + b.Name(key)
}
