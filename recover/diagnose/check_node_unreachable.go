package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var nodeUnreachable = Check{
	Name:    "node-unreachable",
	Subject: "the Node",
	When:    "Its Lease is behind the control plane's heartbeat by over a minute and over its own duration, or Ready is Unknown. The finding lists its pods and volumes.",
	Lookalike: "A node whose clock is wrong, one that reports NotReady itself, and every node of a stopped control plane. " +
		"A node with the out-of-service taint is a note.",
	NotesAllowDelete: true,
	run:              func(p *pass) []Finding { return each(p.All(registry.Nodes), p.checkNode) },
}

func (p *pass) checkNode(node *cluster.Object) *Finding {
	state := p.NodeState(node.Name)
	if state.MayBeAlive() {
		return nil
	}
	pods, attachments := p.PodsOn(node.Name), p.AttachmentsOn(node.Name)
	load := fmt.Sprintf("It holds %s and %s.", amount.Count(len(pods), "pod"), amount.Count(len(attachments), "attached volume"))
	flags, warning := p.fencedFlags(node.Name)
	f := &Finding{
		Summary:  "It does not answer, which does not mean that it is off. " + load,
		Evidence: slices.Concat([]string{p.nodeEvidence(node.Name)}, p.upEvidence(node.Name), p.listed("pod", pods), p.listed("volume", attachments)),
		Fixes:    p.fenceFixes(node.Name, node.Key),
	}
	if m := p.Machine(node.Name); m != nil {
		f.Summary = "The machine is up, but its kubelet does not reach the control plane. " + load
		if m.Kubelet == nil {
			f.Summary = "The machine is up, but no kubelet runs on it, so nothing stops its containers. " + load
		}
		return f
	}
	f.Fixes = append(f.Fixes, p.removeFix(warning+"Removes the Node with its pods and attachments.", "the node is lost", node.Key, flags...))
	if state == cluster.NodeFenced {
		f.Severity, f.Summary = Note, "It does not answer, and is marked out of service. "+load
	}
	return f
}

func (p *pass) nodeEvidence(name string) string {
	o, state := p.Find(cluster.NodeRef(name)), p.NodeState(name)
	switch {
	case o == nil:
		return fmt.Sprintf("node %s is gone: it has no Node object, though the machine may still run", name)
	case o.Opaque():
		return fmt.Sprintf("node %s is %s: its Node object cannot be read", name, state)
	}
	ready := "not reported"
	if o.Node().Ready != "" {
		ready = string(o.Node().Ready)
	}
	return fmt.Sprintf("node %s is %s: Ready is %s, its last heartbeat was at %s and the control plane's at %s", name, state, ready,
		p.LastHeard(name).Format(time.RFC3339), p.Clock.Heartbeat.Format(time.RFC3339))
}
