package plan

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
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
		r.guardHidden(o, "may use it", registry.Pods, claim.Namespace)
	} else if o.Opaque() {
		r.guardHidden(o, "may be bound to it", registry.Claims, "")
	}
	if pv == nil {
		return
	}
	for _, node := range r.nodesHolding(pv.Name) {
		if state := r.nodeState(node); state.MayBeAlive() {
			r.addObjection(VolumeInUse, o.Key, "the volume %s is attached to %s, which is %s", pv.Name, node, describeAlive(state))
		}
	}
	r.guardHidden(o, "may attach it", registry.VolumeAttachments, "")
}

// guardHidden objects if an unreadable object that stays could change a guard's answer about o.
func (r *removal) guardHidden(o *cluster.Object, doubt string, resource registry.Resource, namespace string) {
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

// guardReclaim looks at a claim that the plan removes, or dooms. It returns the writes that
// make its volume safe, and what the verdict relies on.
func (r *removal) guardReclaim(ctx context.Context, claim *cluster.Object) (first []Change, relies []etcdstore.Guard, err error) {
	pv := r.VolumeOf(claim)
	if pv == nil {
		if claim.Opaque() {
			r.guardHidden(claim, "may be its volume", registry.Volumes, "")
		}
		return nil, nil, nil
	}
	volume := pv.Volume()
	switch {
	case volume == nil:
		r.addObjection(Unverifiable, claim.Key, "the reclaim policy of %s cannot be read: %v", r.Name(pv.Key), pv.Fault.Err)
	case !volume.Reclaimable():
	case r.RetainVolumes && !r.stays(pv):
		r.early[pv.Key] = true // with its record gone first, nothing is left to reclaim
	case r.RetainVolumes && pv.Fault == nil:
		first, err = r.retain(ctx, pv)
	case r.addObjection(VolumeReclaim, claim.Key, "%s has the reclaim policy %s, so its data would be destroyed with %s. --retain-volumes keeps it",
		r.Name(pv.Key), volume.Reclaim, r.Name(claim.Key)):
		r.addIrreversible(forecast.DataDestroyed, pv.Key, "The data on %s will be destroyed.", r.Name(pv.Key))
	}
	return first, []etcdstore.Guard{{Key: pv.Key, ModRevision: pv.ModRevision}}, err
}

// mindFreedClaims looks at a pod that is all that keeps a deleted claim, and so its data. That deletion was asked for
// elsewhere, so it is no objection; but it is said, and --retain-volumes keeps the data.
func (r *removal) mindFreedClaims(ctx context.Context, o *cluster.Object) (first []Change, err error) {
	if o.Pod() == nil {
		return nil, nil
	}
	for _, name := range o.Pod().Claims {
		claim := r.Find(cluster.ClaimRef(o.Namespace, name))
		if claim == nil || claim.Deletion == nil || !r.stays(claim) || slices.ContainsFunc(r.PodsUsing(claim.Ref), func(other *cluster.Object) bool {
			return r.stays(other) && other.Pod().Node != ""
		}) {
			continue
		}
		switch pv := r.VolumeOf(claim); {
		case pv.Volume() == nil || !pv.Volume().Reclaimable() || !r.stays(pv):
		case r.RetainVolumes && pv.Fault == nil:
			retains, err := r.retain(ctx, pv)
			if err != nil {
				return nil, err
			}
			first = append(first, retains...)
		default:
			r.addIrreversible(forecast.DataDestroyed, pv.Key, "%s is being deleted, and goes once its pods have: the data on %s is then destroyed. --retain-volumes keeps it.", r.Name(claim.Key), r.Name(pv.Key))
		}
	}
	return first, nil
}
