package diagnose

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var podOrphaned = Check{
	Name:      "pod-orphaned",
	Subject:   "the Pod",
	When:      "Its namespace, its node or its controlling owner is gone. Where the kubelet of a deleted Node may still run, the first fix brings the Node back.",
	Lookalike: "A pod that is shutting down after its owner was deleted, a static pod's mirror, and a pod whose owner an aggregated API serves.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Pods), p.checkOrphanedPod) },
}

func (p *pass) checkOrphanedPod(pod *cluster.Object) *Finding {
	var f Finding
	var missing []string
	noNamespace := p.Find(cluster.NamespaceRef(pod.Namespace)) == nil
	if noNamespace {
		key := p.Key(cluster.NamespaceRef(pod.Namespace))
		missing = append(missing, "its namespace "+pod.Namespace)
		f.BlockedBy = []string{key}
		f.Evidence = append(f.Evidence, "there is no key "+key)
		f.Fixes = append(f.Fixes, p.createNamespaceFix("Makes the pod manageable again, under a new Namespace.", pod.Namespace))
	}
	summary := pod.Pod()
	noNode := summary != nil && summary.Node != "" && p.Find(cluster.NodeRef(summary.Node)) == nil
	if noNode {
		missing = append(missing, "its node "+summary.Node)
		f.Evidence = append(f.Evidence, p.nodeEvidence(summary.Node))
		if p.kubeletMayRun(pod) {
			f.Fixes = append(f.Fixes, p.undeleteNodeFix(summary.Node))
		}
		if !p.controllersStopped() && !p.stuck(pod) && len(p.outages.Refusers(p.outages.Requests(pod)...)) == 0 {
			f.Fixes = append(f.Fixes, p.waitFix(pod, controllerManager+" deletes the pods of a missing node within about a minute, if it is running."))
		}
		f.Fixes = append(f.Fixes, p.forceFix(pod))
	}
	if owner := pod.Controller(); owner != nil && pod.Deletion == nil && (owner.Kind != "Node" || !noNode) {
		if _, gone := p.Owner(pod, *owner); gone {
			missing = append(missing, fmt.Sprintf("its owner %s %s", owner.Kind, owner.Name))
			f.Evidence = append(f.Evidence, p.missingOwnerEvidence(pod, *owner))
			f.Fixes = append(f.Fixes, p.ownerlessFixes(pod)...)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	f.Summary = "It has outlived " + strings.Join(missing, " and ") + "."
	if summary != nil {
		f.Fixes = append(f.Fixes, p.removePodFixes(pod, "orphaned")...)
	}
	return new(f)
}

// kubeletMayRun reports whether a pod's deleted Node may have left a working kubelet behind.
func (p *pass) kubeletMayRun(pod *cluster.Object) bool {
	name := pod.Pod().Node
	if m := p.Machine(name); m != nil {
		return m.Kubelet != nil
	}
	if !p.LastHeard(name).IsZero() {
		return p.HeardLately(name)
	}
	// The Lease is collected with its Node, so its absence says nothing. A pod that has not been collected yet can still be saved.
	return pod.Deletion == nil && pod.Pod().Phase == corev1.PodRunning
}

func (p *pass) undeleteNodeFix(name string) Fix {
	key := p.Key(cluster.NodeRef(name))
	fix := p.toolOn("bring back "+p.Name(key), "If the machine still runs, do this first: it brings the Node back with its labels and taints. "+
		controllerManager+" deletes the pods of a missing node within about a minute. Restarting the kubelet registers the node too, but without what was set on it since.",
		"deleted by mistake", "undelete", key)
	fix.urgent = true
	return fix
}
