package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

var podStuck = Check{
	Name:      "pod-stuck",
	Subject:   "the Pod",
	When:      "It is stuck. The finding names the cause: a finalizer, its node, an unmount, a preStop hook or a slow shutdown.",
	Lookalike: "A pod inside its grace period, however long, is not stuck.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Pods), p.checkStuckPod) },
}

func (p *pass) checkStuckPod(pod *cluster.Object) *Finding {
	if !p.stuck(pod) {
		return nil
	}
	f, holders := p.stuckFinding(pod)
	node := pod.Pod().Node
	if awaitsKubelet(pod) && node != "" {
		gate := p.kubeletGate(pod)
		f.Summary = fmt.Sprintf("%s past its grace period: %s.", p.since(pod.Deletion.Deadline), gate.cause)
		if len(pod.Finalizers) > 0 {
			f.Summary += " It also has the finalizer " + strings.Join(pod.Finalizers, " and ") + "."
		}
		f.Evidence = append(f.Evidence, gate.evidence...)
		f.Fixes = slices.Concat(gate.fixes, p.finalizerFixes(pod), []Fix{p.forceFix(pod)})
	} else {
		f.Evidence = append(f.Evidence, p.listed("waits for", holders)...)
	}
	if f.Severity != Note {
		f.Fixes = append(f.Fixes, p.removePodFix(pod, "stuck terminating"))
	}
	return f
}

// gate is why the kubelet has not confirmed that a pod has stopped.
type gate struct {
	cause    string
	evidence []string
	fixes    []Fix
}

func (p *pass) kubeletGate(pod *cluster.Object) gate {
	node := pod.Pod().Node
	state := p.NodeState(node)
	g := gate{evidence: []string{p.nodeEvidence(node)}}
	if !state.MayBeAlive() {
		g.cause, g.fixes = fmt.Sprintf("its node %s is %s, so no kubelet confirms that it has stopped", node, state), p.fenceFixes(node)
		return g
	}
	var unmount, kill bool
	for _, w := range p.Warnings(pod) {
		isUnmount := strings.Contains(strings.ToLower(w.Reason+w.Message), "unmount")
		if isUnmount || w.Reason == "FailedKillPod" || w.Reason == "FailedPreStopHook" {
			g.evidence = append(g.evidence, p.quote(w))
			unmount, kill = unmount || isUnmount, kill || w.Reason == "FailedKillPod"
		}
	}
	g.fixes = []Fix{onNode("read the kubelet's log", "Shows why the kubelet has not finished.", node, "journalctl", "-u", p.NodeService(node), "-n", "50", "--grep", string(pod.UID))}
	hooks := strings.Join(pod.Deletion.PreStop, ", ")
	switch {
	case unmount:
		g.cause = "the kubelet on " + node + " cannot unmount one of its volumes"
		g.fixes = append(g.fixes, onNode("list its mounts", "Lists the mounts that remain. Once what uses them has stopped, the kubelet finishes by itself.",
			node, "grep", string(pod.UID), "/proc/mounts"))
	case kill:
		g.cause = "the container runtime on " + node + " fails to stop it"
	case p.inGrace(pod) && hooks != "":
		g.cause = "the preStop hook of " + hooks + " may still be running, or a container has yet to exit on SIGTERM"
	case p.inGrace(pod):
		g.cause = "its containers have been sent SIGTERM, and may be slow or ignoring it"
	case state == cluster.NodeUnknown:
		g.cause = "the kubelet on " + node + " has not confirmed that it stopped, and whether that node is alive is unknown"
	case hooks != "":
		g.cause = "a slow shutdown on " + node + ", though the kubelet should by now have cut short the preStop hook of " + hooks
	default:
		g.cause = "a slow shutdown on " + node + ", which is alive; no event says why, so look at its container runtime and mounts"
	}
	return g
}

// forceFix removes a pod's record while nobody has confirmed that it stopped.
func (p *pass) forceFix(pod *cluster.Object) Fix {
	risk := "Removes the record of a pod that runs nowhere. Finalizers still hold it."
	if summary := pod.Pod(); !summary.Finished() && summary.Node != "" {
		_, risk = p.fencedFlags(summary.Node)
		risk += "Removes the record without stopping the containers, and finalizers still hold it."
	}
	return remedy(ViaAPI, "force the deletion of "+p.Name(pod.Key), risk,
		p.kubectlOn("delete", pod.Key, "--grace-period=0", "--force", "--wait=false")).requesting(forecast.Force, pod)
}

func (p *pass) removePodFix(pod *cluster.Object, reason string) Fix {
	summary := pod.Pod()
	flags, risk := p.fencedFlags(summary.Node)
	if summary.Node != "" && !summary.Finished() && p.NodeState(summary.Node).MayBeAlive() {
		flags, risk = []string{"--accept", "node-alive"}, "Only once you have seen on "+summary.Node+" that its containers have stopped. "
	}
	return p.removeFix(risk+"Removes the pod from etcd, finalizers and all.", reason, pod.Key, flags...)
}
