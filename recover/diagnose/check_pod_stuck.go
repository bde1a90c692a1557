package diagnose

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var podStuck = Check{
	Name:      "pod-stuck",
	Subject:   "the Pod",
	When:      "It is stuck. The finding names the cause: a finalizer, its node, its runtime, an unmount, admission, a negative grace period, or containers that have not stopped.",
	Lookalike: "A pod inside its grace period, however long, is not stuck.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Pods), p.checkStuckPod) },
}

func (p *pass) checkStuckPod(pod *cluster.Object) *Finding {
	if !p.stuck(pod) {
		return nil
	}
	f, holders := p.stuckFinding(pod)
	node := pod.Pod().Node
	switch {
	case pod.Deletion.Grace < 0:
		f.Summary = "Terminating for " + p.since(pod.Deletion.Deadline) + ". " + negativeGrace(pod)
		f.Fixes = append(p.finalizerFixes(pod), p.forceFix(pod))
	case awaitsKubelet(pod) && node != "" && len(p.outages.Refusers(outage.Request{Object: pod, Operation: admissionv1.Delete})) == 0:
		wait := p.whyKubeletWaits(pod)
		f.Summary = fmt.Sprintf("%s past its grace period: %s.", p.since(pod.Deletion.Deadline), wait.cause)
		if len(pod.Finalizers) > 0 {
			f.Summary += " It also has the finalizer " + strings.Join(pod.Finalizers, " and ") + "."
		}
		f.Evidence = append(f.Evidence, wait.evidence...)
		f.Fixes = slices.Concat(wait.fixes, p.finalizerFixes(pod), []Fix{p.forceFix(pod)})
	default:
		f.Evidence = append(f.Evidence, p.listed("waits for", holders)...)
	}
	if f.Severity != Note {
		f.Fixes = append(f.Fixes, p.removePodFixes(pod, "stuck terminating")...)
	}
	return f
}

// unmountRisk is what follows if a pod's record goes before the kubelet has unmounted its volumes.
const unmountRisk = "It unmounts nothing: the mount, the pod's folder and any attachment stay, and keep the volume from other nodes."

// forceFix removes a pod's record while nobody has confirmed that it stopped.
func (p *pass) forceFix(pod *cluster.Object) Fix {
	name := pod.Pod().Node
	_, risk := p.fencedFlags(name)
	switch m := p.Machine(name); {
	case pod.IsMirror():
		risk = "Removes only the mirror of a static pod, whose containers run on."
	case p.staysMounted(pod):
		risk += "Removes only the record, and finalizers still hold it. " + unmountRisk
	case name != "" && !pod.HasStopped() && !m.Clears(pod):
		risk += "Removes the record without stopping the containers, and finalizers still hold it."
	default:
		risk = "Removes the record of a pod that runs nowhere. Finalizers still hold it."
	}
	return remedy(ViaAPI, "force the deletion of "+p.Name(pod.Key), risk,
		p.kubectlOn("delete", pod.Key, "--grace-period=0", "--force", "--wait=false")).requesting(forecast.Force, pod)
}

func (p *pass) staysMounted(pod *cluster.Object) bool {
	m := p.Machine(pod.Pod().Node)
	return !m.Clears(pod) && (pod.AwaitsUnmount() || m.ShowsStopped(pod))
}

// removePodFixes is empty for a pod that a node report shows running, as delete refuses such a pod whatever flags it is given.
func (p *pass) removePodFixes(pod *cluster.Object, reason string) []Fix {
	const removes = "Removes the pod from etcd, finalizers and all."
	name := pod.Pod().Node
	m, alive := p.Machine(name), name != "" && p.NodeState(name).MayBeAlive()
	flags, risk := p.fencedFlags(name)
	switch {
	case len(m.Pod(pod).Running) > 0:
		return nil
	case alive && m.Clears(pod):
		fix := p.removeFix(removes+" The node report is the proof that it has stopped and is unmounted.", reason, pod.Key)
		fix.Command = node.Feed(name, fix.Command)
		return []Fix{fix}
	case alive && !pod.HasStopped():
		flags, risk = []string{"--accept", "node-alive"}, "Only once you have seen on "+name+" that its containers have stopped. "
	}
	risk += removes
	if alive && p.staysMounted(pod) {
		risk += " " + unmountRisk
	}
	return []Fix{p.removeFix(risk, reason, pod.Key, flags...)}
}
