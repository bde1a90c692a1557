package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const byDetaching = "no pod on its node needs the volume any more"

// attachments detaches a volume from a node when the last pod there that uses it has gone. A sweep does that
// itself on a fenced node, or the pod's replacement would meet Multi-Attach.
var attachments = rule{
	gone: func(r *run, o *cluster.Object) {
		if o.Resource == registry.Nodes && r.sweeps(o) && r.nameIsFree(o) && r.fenced(o.Name) {
			for _, attachment := range r.index.AttachmentsOn(o.Name) {
				r.remove(attachment, o, "its node is off")
			}
		}
		if a := o.Attachment(); a != nil {
			r.finish(r.index.Find(cluster.VolumeRef(a.Volume)), o, "it is being deleted, and is no longer attached")
		}
		for _, claim := range r.claimsOf(o) {
			if pv := r.index.VolumeOf(claim); pv != nil {
				for _, attachment := range r.attachmentsAt(pv, o.Pod().Node) {
					r.detach(attachment, claim, o)
				}
			}
		}
	},
	finalizers: []finalizerRule{
		{finalizer.AttacherPrefix, registry.Volumes, func(r *run, pv *cluster.Object) hold { return hold{by: r.index.AttachmentsOf(pv.Name)} }},
		{finalizer.AttacherPrefix, registry.VolumeAttachments, func(_ *run, o *cluster.Object) hold {
			if o.Deletion != nil {
				return indefinitely(o, "the CSI driver, which has not detached it so far")
			}
			return hold{}
		}},
	},
}

func (l *lookups) attachmentsAt(pv *cluster.Object, node string) []*cluster.Object {
	return l.attached.get([2]string{pv.Name, node}, func(add func([2]string, *cluster.Object)) {
		for _, o := range l.index.All(registry.VolumeAttachments) {
			if a := o.Attachment(); a != nil {
				add([2]string{a.Volume, a.Node}, o)
			}
		}
	})
}

// mount is a claim on one node.
type mount struct {
	claim registry.Ref
	node  string
}

// mountedBy lists the unfinished pods that use a claim on one node.
func (l *lookups) mountedBy(at mount) []*cluster.Object {
	return l.mounted.get(at, func(add func(mount, *cluster.Object)) {
		for _, claim := range l.index.All(registry.Claims) {
			for _, o := range l.index.PodsUsing(claim.Ref) {
				if !o.Pod().Finished() {
					add(mount{claim.Ref, o.Pod().Node}, o)
				}
			}
		}
	})
}

func (r *run) detach(attachment, claim, pod *cluster.Object) {
	if r.peek(attachment).detaching {
		return
	}
	r.fate(attachment).detaching = true
	node := pod.Pod().Node
	users := hold{by: r.mountedBy(mount{claim.Ref, node})}
	r.await(attachment, []hold{users}, func() {
		if r.later {
			return // another pod still uses the volume, so this change does not detach it
		}
		if r.fenced(node) && r.sweeps(pod) {
			r.remove(attachment, pod, byDetaching)
			return
		}
		var unmount hold
		switch state := r.index.NodeState(node); {
		case state == cluster.NodeUnreachable && !r.peek(r.index.Find(cluster.NodeRef(node))).tainted:
			unmount = indefinitely(attachment, "the kubelet on "+node+" to unmount the volume, or for six minutes to pass")
		case state.MayBeAlive() && pod.Deletion != nil && pod.Deletion.Grace > 0 && pod.Deletion.Deadline.Before(r.index.Clock.Now):
			unmount = indefinitely(attachment, "the kubelet on "+node+" to unmount the volume, which it has not done so far")
		}
		r.await(attachment, []hold{unmount}, func() { r.delete(attachment, pod, byDetaching) })
	})
}
