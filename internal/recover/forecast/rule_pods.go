package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// podCollection is the two ways in which a pod's deletion ends: the kubelet confirms that the pod has stopped, or the pod garbage
// collector deletes it without confirmation.
var podCollection = rule{
	gone: func(r *run, o *cluster.Object) {
		if o.Resource != registry.Nodes || !r.nameIsFree(o) {
			return
		}
		const how = "the pods of a missing node are deleted by force, about a minute later"
		for _, pod := range r.index.PodsOn(o.Name) {
			if r.sweeps(o) {
				r.remove(pod, o, how)
			} else {
				r.force(pod, o, how)
			}
		}
	},
	ended: func(r *run, o *cluster.Object) {
		pod, f := o.Pod(), r.peek(o)
		if pod == nil || pod.Node == "" || o.IsMirror() || r.fenced(pod.Node) || r.index.Machine(pod.Node).Clears(o) {
			return
		}
		if o.AwaitsUnmount() && (f.removed || f.forced) {
			r.say(Leaked, "The kubelet has not finished unmounting the volumes of ", o, ". Without the record, a busy mount stays, with the pod's folder and any attachment.")
		}
		if o.HasStopped() {
			return
		}
		if o.Deletion == nil || o.Deletion.Grace > 0 {
			r.sayIrreversible(Stopped, "Once it hears of this, the kubelet allows up to the whole grace period before it kills ", o, ", and then discards the emptyDir volumes.")
		}
		switch unconfirmed := f.removed || f.forced; {
		case unconfirmed && o.InStatefulSet() && r.replaces(o):
			r.sayIrreversible(TwoWriters, "A StatefulSet promises at most one pod per identity, and replaces ", o, " at once: if the old one still runs, there are two writers.")
		case unconfirmed && len(pod.Claims) > 0:
			r.sayIrreversible(TwoWriters, "Nothing confirms the end of ", o, ": a pod that still runs goes on writing to volumes that count as free.")
		}
	},
	finalizers: []finalizerRule{
		{finalizer.JobTracking, registry.Pods, noHold},
	},
	needs: func(o *cluster.Object) []registry.Ref {
		if pod := o.Pod(); pod != nil {
			return []registry.Ref{cluster.NodeRef(pod.Node)}
		}
		return nil
	},
}

func (r *run) fenced(node string) bool {
	state := r.index.NodeState(node)
	return state == cluster.NodeFenced || (!state.MayBeAlive() && r.fencedNodes.Has(node))
}

// force deletes a pod with no grace period. Its finalizers still hold it.
func (r *run) force(pod, cause *cluster.Object, how string) {
	r.fate(pod).forced = true
	r.delete(pod, cause, how)
	r.wake(pod)
}

// taint evicts a node's pods. If the node does not answer, those that are being deleted are then deleted by force.
func (r *run) taint(node *cluster.Object) {
	r.fate(node).tainted = true
	for _, o := range r.index.PodsOn(node.Name) {
		switch {
		case o.Pod().ToleratesOutOfService && o.Deletion == nil:
		case r.index.NodeState(node.Name).MayBeAlive():
			r.delete(o, node, "the taint evicts it")
		default:
			r.force(o, node, "Kubernetes 1.26 and later delete it by force")
		}
	}
}

func (r *run) kubeletHold(pod *cluster.Object) hold {
	h := indefinitely(pod, "the kubelet on "+pod.Pod().Node)
	h.while = func(*cluster.Object) bool { return !r.shutsDown(pod) }
	return h
}

// shutsDown reports whether a pod that is being deleted gets to the end of its grace period.
func (r *run) shutsDown(o *cluster.Object) bool {
	pod := o.Pod()
	if r.peek(o).forced || pod.Node == "" || (o.Deletion == nil && pod.Finished()) || (o.Deletion != nil && o.Deletion.Grace == 0) {
		return true
	}
	state := r.index.NodeState(pod.Node)
	if state == cluster.NodeGone || state == cluster.NodeFenced {
		return o.Deletion == nil // or it would have been collected by now
	}
	return state.MayBeAlive() && (o.Deletion == nil || o.Deletion.Deadline.After(r.index.Clock.Now))
}
