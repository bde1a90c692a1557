package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// replacement is every controller of Kubernetes that makes an object again.
var replacement = rule{
	ended: func(r *run, o *cluster.Object) {
		if o.Namespace == "" || !r.live(r.index.Find(cluster.NamespaceRef(o.Namespace))) || !r.vacated(o) {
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
		case o.Resource == "replicasets.apps" && r.replaces(o):
			r.say(Recreated, "The owner of ", o, " makes its current ReplicaSet again.")
		case o.Resource == registry.ServiceAccounts && o.Name == "default", o.Resource == registry.ConfigMaps && o.Name == "kube-root-ca.crt":
			r.say(Recreated, "Kubernetes makes ", o, " again.")
		case o.Resource == registry.Endpoints:
			if service := r.beside(o, registry.Services, o.Name); r.present(service) && service.Service() != nil && service.Service().Selects {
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

func (l *lookups) topOwner(o *cluster.Object) registry.Owner {
	ref := *o.Controller()
	owner, _ := l.index.Owner(o, ref)
	if owner == nil {
		return ref
	}
	return cached(&l.topOwners, owner, func() registry.Owner {
		chain := l.index.OwnerChain(o)
		return chain[len(chain)-1]
	})
}
