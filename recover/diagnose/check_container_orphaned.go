package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var containerOrphaned = Check{
	Name:      "container-orphaned",
	Subject:   "the Pod that is gone, or its replacement",
	When:      "A node report shows a running container whose pod has no record. The finding names any second writer.",
	Lookalike: "A static pod, a stopped sandbox that lingers, and a pod that has shut down normally since the report was taken.",
	run:       func(p *pass) []Finding { return p.eachStray(p.checkOrphanedContainers) },
}

// eachStray runs a check on the strays: the pods that a node report lists and etcd has no record of.
func (p *pass) eachStray(check func(*cluster.Machine, *node.Pod) *Finding) (findings []Finding) {
	for _, m := range p.Machines() {
		for _, pod := range m.Strays {
			if f := check(m, pod); f != nil {
				f.Key = p.strayKey(m, pod)
				f.onMachine = true
				f.about = noObject
				findings = append(findings, *f)
			}
		}
	}
	return findings
}

func (p *pass) strayKey(m *cluster.Machine, pod *node.Pod) string {
	if pod.Name == "" {
		return p.Key(cluster.NodeRef(m.Name))
	}
	return p.Key(cluster.PodRef(pod))
}

func (p *pass) checkOrphanedContainers(m *cluster.Machine, pod *node.Pod) *Finding {
	if len(pod.Running) == 0 {
		return nil
	}
	f := &Finding{
		Summary:  fmt.Sprintf("The pod with the UID %s has no record, but still runs on %s.", pod.UID, m.Name),
		Evidence: reportEvidence(m, slices.Concat(describeContainers(pod.Running), describeMounts(pod.Mounts))...),
		Fixes:    append([]Fix{p.reportFix(m.Name, p.strayKey(m, pod))}, killFixes(m.Name, pod.Running)...),
	}
	if len(p.All(registry.Pods)) == 0 {
		f.Summary += " This etcd holds no pods at all: if they are kept in another, it is no orphan."
	}
	writers := p.secondWriters(pod)
	if slices.ContainsFunc(writers, p.runs) {
		f.Summary += " It is a second writer, beside " + p.Some(cluster.Where(writers, p.runs)) + "."
	} else if len(writers) > 0 {
		f.Summary += " It becomes a second writer as soon as this starts: " + p.Some(writers) + "."
	}
	f.Evidence = append(f.Evidence, p.listed("has the same volume or identity", writers)...)
	switch grace := pod.Running[0].GraceSeconds; {
	case !p.NodeState(m.Name).MayBeAlive() || m.Kubelet == nil:
		f.Summary += " No working kubelet is there to stop it."
		f.BlockedBy, f.Fixes = keys(p.brokenNode(m.Name)), append(f.Fixes, p.fenceFixes(m.Name, f.Key)...)
	case p.runtimeFault(m.Name) != "":
		f.BlockedBy = keys(p.brokenNode(m.Name))
	case grace > 0:
		f.Summary += fmt.Sprintf(" The kubelet allows it up to its whole grace period of %s.", seconds(grace))
	}
	return f
}

// secondWriters lists the pods that may write beside a stray: its replacement in a StatefulSet, and the users of its single-node volumes.
func (p *pass) secondWriters(stray *node.Pod) (writers []*cluster.Object) {
	replacement := p.Find(cluster.PodRef(stray))
	if replacement != nil && replacement.InStatefulSet() {
		writers = append(writers, replacement)
	}
	for _, mount := range stray.Mounts {
		if pv := p.VolumeAt(mount); pv != nil && pv.Volume().ForOneNode() {
			writers = append(writers, p.PodsUsing(pv.Volume().Claim)...)
		}
	}
	return distinct(slices.DeleteFunc(writers, (*cluster.Object).HasStopped))
}

func (p *pass) runs(pod *cluster.Object) bool {
	summary := pod.Pod()
	return summary != nil && (summary.Phase == corev1.PodRunning || len(p.Machine(summary.Node).Pod(pod).Running) > 0)
}
