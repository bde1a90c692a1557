package forecast

import (
	"cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// replacement is every controller of Kubernetes that makes an object again.
var replacement = rule{
	ended: func(r *run, o *cluster.Object) {
		if o.Namespace == "" || !r.live(r.index.Find(cluster.NamespaceRef(o.Namespace))) || !r.nameIsFree(o) {
			return
		}
		switch {
		case o.Pod() != nil && r.replaces(o):
			top := r.topOwner(o)
			if top.Kind == "Node" {
				r.say(Recreated, "The kubelet on "+top.Name+" will re-create ", o, ", which mirrors a static pod. To stop the pod, remove its manifest there.")
				return
			}
			r.say(Recreated, top.Kind+" "+top.Name+" will replace its pod: ", o, ". To stop that, delete or scale down the "+top.Kind+".")
			if r.peek(o).removed {
				r.sayIrreversible(Recreated, "The replacement of ", o, " stays. If it has the old pod's name, undo cannot put the old one back.")
			}
		case o.Resource == registry.ReplicaSets && r.replaces(o):
			r.say(Recreated, "The owner of ", o, " makes its current ReplicaSet again.")
		case generated.InEveryNamespace(o.Ref):
			r.say(Recreated, "Kubernetes makes ", o, " again.")
		case o.Resource == registry.Endpoints:
			if service := r.inNamespaceOf(o, registry.Services, o.Name); r.present(service) && generated.KeptEndpoints(service) {
				r.say(Recreated, "Kubernetes makes ", o, " again.")
			}
		}
	},
}

// replaces reports whether an object's controller stays, and still wants it.
func (r *run) replaces(o *cluster.Object) bool {
	ref := o.Controller()
	if ref == nil || (o.Pod() != nil && o.Pod().Finished()) {
		return false
	}
	owner, gone := r.index.Owner(o, *ref)
	if owner.StatefulSet() != nil && isSurplus(o, owner) {
		return false
	}
	return !gone && (owner == nil || r.live(owner))
}

// topOwner is the last owner in the chain above an object that has a controller, such as the Deployment of a pod.
// In a cycle of owners it is one of the cycle.
func (l *lookups) topOwner(o *cluster.Object) registry.Owner {
	ref := *o.Controller()
	owner, _ := l.index.Owner(o, ref)
	if l.topOwnerOf == nil {
		// Fold remembers the answer for every owner on the way, so that a long chain is walked only once.
		l.topOwnerOf = graph.Fold(func(o *cluster.Object) (registry.Owner, []*cluster.Object) {
			ref, owner := l.index.MainOwner(o)
			return ref, []*cluster.Object{owner}
		}, func(own, above registry.Owner) registry.Owner { return cmp.Or(above, own) })
	}
	return cmp.Or(l.topOwnerOf(owner), ref)
}
