package plan

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardVolumeUse looks at one object that the plan removes.
func (r *removal) guardVolumeUse(o *cluster.Object) {
	var claim, pv *cluster.Object
	switch o.Resource {
	case registry.Claims:
		claim, pv = o, r.VolumeOf(o)
	case registry.Volumes:
		claim, pv = r.ClaimOf(o), o
	case registry.VolumeAttachments:
		if a := o.Attachment(); a != nil && r.nodeState(a.Node).MayBeAlive() && (a.Attached || slices.Contains(r.nodesHolding(a.Volume), a.Node)) {
			r.addObjection(VolumeInUse, o.Key, "the volume %s is attached to %s, which is %s", a.Volume, a.Node, describeAlive(r.nodeState(a.Node)))
		}
		return
	default:
		return
	}
	if claim != nil {
		if users := cluster.Where(r.PodsUsing(claim.Ref), r.stays); len(users) > 0 {
			r.addObjection(VolumeInUse, o.Key, "%s is used by %s, which the plan does not remove", r.Name(o.Key), r.Some(users))
		}
		r.guardUnreadable(o, "may use it", registry.Pods, claim.Namespace)
		// Once the operation has begun, it may itself have removed the last pod or volume.
		if why := r.model().Unseen(claim); why != "" && !r.progress.Started() {
			r.addObjection(Unverifiable, o.Key, "%s cannot be checked: %s", r.Name(o.Key), why)
		}
	} else if o.Opaque() {
		r.guardUnreadable(o, "may be bound to it", registry.Claims, "")
	}
	if pv == nil {
		if o.Opaque() {
			r.guardUnreadable(o, "may be its volume", registry.Volumes, "")
		}
		return
	}
	for _, node := range r.nodesHolding(pv.Name) {
		if state := r.nodeState(node); state.MayBeAlive() {
			r.addObjection(VolumeInUse, o.Key, "the volume %s is attached to %s, which is %s", pv.Name, node, describeAlive(state))
		}
	}
	r.guardUnreadable(o, "may attach it", registry.VolumeAttachments, "")
}

// guardUnreadable objects if an unreadable object that stays could change a guard's answer about o.
func (r *removal) guardUnreadable(o *cluster.Object, doubt string, resource registry.Resource, namespace string) {
	opaque, known := r.opaque[resource]
	if !known {
		opaque = cluster.Where(r.All(resource), (*cluster.Object).Opaque)
		r.opaque[resource] = opaque
	}
	hidden := cluster.Where(opaque, func(other *cluster.Object) bool { return other.Namespace == namespace || namespace == "" })
	if hidden = cluster.Where(hidden, r.stays); len(hidden) > 0 {
		r.addObjection(Unverifiable, o.Key, "%s cannot be checked: %s cannot be read, and %s", r.Name(o.Key), r.Some(hidden), doubt)
	}
}

// nodesHolding lists the nodes to which a volume is attached, by its attachments or by the nodes' own status.
func (r *removal) nodesHolding(volume string) (nodes []string) {
	for _, o := range r.AttachmentsOf(volume) {
		if o.Attachment().Attached {
			nodes = append(nodes, o.Attachment().Node)
		}
	}
	if r.listedBy == nil {
		r.listedBy = map[string][]string{}
		for _, o := range r.All(registry.Nodes) {
			if node := o.Node(); node != nil {
				for _, name := range slices.Concat(node.Attached, node.InUse) {
					r.listedBy[name] = append(r.listedBy[name], o.Name)
				}
			}
		}
	}
	if pv := r.Find(cluster.VolumeRef(volume)).Volume(); pv != nil {
		nodes = append(nodes, r.listedBy[pv.UniqueName]...)
	}
	return nodes
}
