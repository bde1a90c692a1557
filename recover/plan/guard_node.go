package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// nodeState is a node's state in the index, or NodeFenced if --fenced names it and no heartbeat contradicts that.
func (b *builder) nodeState(name string) cluster.NodeState {
	state := b.NodeState(name)
	if !state.MayBeAlive() && b.fenced.Has(name) {
		return cluster.NodeFenced
	}
	return state
}

// guardFenced refuses --fenced for a node that may be alive: the operator may have powered off the wrong machine.
func (b *builder) guardFenced() {
	for _, name := range slices.Sorted(maps.Keys(b.fenced)) {
		if state := b.NodeState(name); state.MayBeAlive() {
			b.addFirmObjection(NodeAlive, b.Key(cluster.NodeRef(name)), "--fenced says that %s is off, but it is %s", name, describeAlive(state))
		}
	}
}

func describeAlive(state cluster.NodeState) string {
	if state == cluster.NodeUnknown {
		return "in an unknown state, which counts as alive"
	}
	return string(state)
}

// guardNodes looks at one object that the plan removes.
func (b *builder) guardNodes(o *cluster.Object) {
	switch pod, attachment := o.Pod(), o.Attachment(); {
	case o.Resource == registry.Nodes && b.nodeState(o.Name).MayBeAlive():
		b.addObjection(NodeAlive, o.Key, "the node %s is %s", o.Name, describeAlive(b.nodeState(o.Name)))
	case o.Opaque() && (o.Resource == registry.Pods || o.Resource == registry.VolumeAttachments):
		b.addObjection(Unverifiable, o.Key, "%s cannot be read, so its node cannot be checked: %v", b.Name(o.Key), o.Fault.Err)
	case attachment != nil:
		b.guardAttachment(o)
	case pod != nil && pod.Node != "":
		b.guardPod(o)
	}
}

func (b *builder) guardAttachment(o *cluster.Object) {
	a := o.Attachment()
	pv, m := b.Find(cluster.VolumeRef(a.Volume)), b.Machine(a.Node)
	if m != nil && pv != nil && !b.nodeState(a.Node).MayBeAlive() && slices.ContainsFunc(m.Mounts(), func(mount node.Mount) bool { return b.VolumeAt(mount) == pv }) {
		b.addFirmObjection(NodeUnfenced, o.Key, "the node report shows that %s is not off, and has the volume %s mounted", a.Node, a.Volume)
		return
	}
	b.requireFence(o, a.Node, "its disk may be mounted there still, and would be free to attach elsewhere")
}

// guardPod objects to removing a pod that may still run. A node report overrules both the heartbeats and --fenced.
func (b *builder) guardPod(o *cluster.Object) {
	pod := o.Pod()
	m, state := b.Machine(pod.Node), b.nodeState(pod.Node)
	switch there := m.Pod(o); {
	case len(there.Running) > 0:
		b.addFirmObjection(NodeAlive, o.Key, "the node report shows that %s still runs on %s, as %s. Stop it there, and take a new report",
			b.Name(o.Key), pod.Node, there.Running[0])
	case state.MayBeAlive() && len(there.Mounts) > 0:
		b.addObjection(NodeAlive, o.Key, "the node report shows that %s still has a volume on %s: %s", b.Name(o.Key), pod.Node, there.Mounts[0].Describe()[0])
	case state.MayBeAlive() && o.HasStopped():
	case state.MayBeAlive() && m.Clears(o):
		proof := fmt.Sprintf("the node report of %s, taken at %s, shows that %s has stopped and is unmounted", pod.Node, m.Taken.Format(time.RFC3339), b.Name(o.Key))
		b.plan.Accepted = append(b.plan.Accepted, Objection{Guard: NodeAlive, Key: o.Key, Summary: proof, Proof: proof})
	case state.MayBeAlive():
		b.addObjection(NodeAlive, o.Key, "%s has not finished, and its node %s is %s: its containers may be running", b.Name(o.Key), pod.Node, describeAlive(state))
	case o.InStatefulSet():
		b.requireFence(o, pod.Node, "if it still runs, its StatefulSet starts a second writer with the same identity")
	case len(pod.Claims) > 0:
		b.requireFence(o, pod.Node, "if it still runs, it goes on writing to a volume that counts as free")
	}
}

func (b *builder) requireFence(o *cluster.Object, node, danger string) {
	if state := b.nodeState(node); state == cluster.NodeUnreachable || state == cluster.NodeGone {
		b.addFirmObjection(NodeUnfenced, o.Key, "%s is on %s, which is %s but not known to be off: %s. Power it off, then add %s",
			b.Name(o.Key), node, state, danger, shell.Join("--fenced", node))
	}
}
