package plan

import (
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

// sayConsequences tells what does not block a removal but should not surprise.
func (r *removal) sayConsequences(objects []*cluster.Object) {
	skipped := map[string][]*cluster.Object{}
	mayOwnIn := map[string]bool{}
	for _, o := range objects {
		for _, name := range o.Finalizers {
			if name != "orphan" && name != "foregroundDeletion" {
				skipped[name] = append(skipped[name], o)
			}
		}
		if o.IsAPIObject() && o.Resource != registry.Events && o.Resource != registry.Namespaces {
			mayOwnIn[o.Namespace] = true
		}
		r.sayOfPod(o)
		r.sayOfService(o)
		if o.Resource == registry.Volumes && !r.overwritten[o] {
			r.say("Removing a PV leaves its disk at the storage provider.")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(skipped)) {
		r.say("The finalizer %s on %s is skipped: %s.", name, r.Some(skipped[name]), diagnose.FinalizerLeak(name))
	}
	if locked := cluster.Where(objects, func(o *cluster.Object) bool { return o.Is(cluster.Locked) }); len(locked) > 0 {
		r.say("Encrypted, and backed up as they are, unread: %s.", cluster.Tally(locked))
	}
	hidden := cluster.Where(r.Objects(), func(o *cluster.Object) bool {
		return o.Opaque() && !o.Is(cluster.Foreign) && (mayOwnIn[o.Namespace] || mayOwnIn[""]) && r.stays(o)
	})
	if len(hidden) > 0 {
		r.addIrreversible(effectUnknown, "", "The owners of these cannot be read: %s. If one belongs to what goes, the garbage collector deletes it outside the backup.", cluster.Tally(hidden))
	}
}

func (r *removal) sayOfPod(o *cluster.Object) {
	pod := o.Pod()
	if pod == nil {
		return
	}
	if pod.Node != "" && !pod.Finished() && r.nodeState(pod.Node) != cluster.NodeFenced {
		r.addIrreversible(effectStopped, o.Key, "A kubelet stops a pod whose record goes, without its grace period, and discards its emptyDir volumes.")
	}
	controller := o.Controller()
	if controller == nil || pod.Finished() {
		return
	}
	if owner, gone := r.Owner(o, *controller); gone || (owner != nil && (!r.stays(owner) || owner.Deletion != nil)) {
		return
	}
	chain := r.OwnerChain(o)
	if top := chain[len(chain)-1]; top.Kind == "Node" {
		r.say("The kubelet on %s will re-create its static pod's mirror. To stop the pod, remove its manifest there.", top.Name)
	} else {
		r.say("%s %s will replace its pod. To stop that, delete or scale down the %s.", top.Kind, top.Name, top.Kind)
		r.addIrreversible(forecast.Recreated, o.Key, "A replacement pod stays. If it has the old pod's name, undo cannot put the old one back.")
	}
}

func (r *removal) sayOfService(o *cluster.Object) {
	service := o.Service()
	if service == nil {
		return
	}
	for _, ip := range service.IPs {
		r.say("The address %s of %s stays allocated until the API server's repair loop frees it, within minutes.", ip, r.Name(o.Key))
	}
	for _, port := range service.NodePorts {
		r.say("The node port %d of %s stays allocated until the API server's repair loop frees it, within minutes.", port, r.Name(o.Key))
	}
}
