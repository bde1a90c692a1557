package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var mountBusy = Check{
	Name:      "mount-busy",
	Subject:   "the Pod, or the Node for a staged volume or a pod that has no name left",
	When:      "A node report shows a process, or another mount, that keeps a volume mounted which no pod needs any more.",
	Lookalike: "A process that uses the volume of a running pod, or of one that is about to start.",
	run:       (*pass).checkBusyMounts,
}

func (p *pass) checkBusyMounts() []Finding {
	findings := p.eachStray(func(m *cluster.Machine, pod *node.Pod) *Finding {
		return busyFinding(m, p.strayKey(m, pod), fmt.Sprintf("The pod with the UID %s has no record, but its volume", pod.UID), pod.Mounts)
	})
	for _, m := range p.Machines() {
		findings = append(findings, each(p.PodsOn(m.Name), func(o *cluster.Object) *Finding {
			if o.Deletion == nil && !o.HasStopped() {
				return nil
			}
			return busyFinding(m, o.Key, "It has stopped, but its volume", m.Pod(o).Mounts)
		})...)
		for _, mount := range node.BusyMounts(m.Staged) {
			volume, pv := "the volume "+mount.Handle, p.VolumeAt(mount)
			if pv != nil {
				volume = p.Name(pv.Key)
			}
			if pv == nil || !slices.ContainsFunc(p.usersOn(m.Name, pv), func(o *cluster.Object) bool { return !o.HasStopped() }) {
				f := busyFinding(m, p.Key(cluster.NodeRef(m.Name)), "No pod there needs it, but "+volume, []node.Mount{mount})
				f.about = noObject
				findings = append(findings, *f)
			}
		}
	}
	return findings
}

func busyFinding(m *cluster.Machine, key, subject string, mounts []node.Mount) *Finding {
	mounts = node.BusyMounts(mounts)
	if len(mounts) == 0 {
		return nil
	}
	holder := "another mount"
	if len(mounts[0].Holders) > 0 {
		holder = mounts[0].Holders[0].String()
	}
	return &Finding{
		Key: key, onMachine: true,
		Summary:  fmt.Sprintf("%s cannot be unmounted on %s: %s holds it.", subject, m.Name, holder),
		Evidence: reportEvidence(m, describeMounts(mounts)...),
		Fixes:    releaseFixes(m.Name, mounts),
	}
}

// usersOn lists the pods on a node that use a volume, finished ones too. A shared volume is asked about once for
// each node that it is attached to, so its pods are grouped by node only once.
func (p *pass) usersOn(name string, pv *cluster.Object) []*cluster.Object {
	byNode, known := p.usersCache[pv]
	if !known {
		byNode = map[string][]*cluster.Object{}
		for _, pod := range p.PodsUsing(pv.Volume().Claim) {
			byNode[pod.Pod().Node] = append(byNode[pod.Pod().Node], pod)
		}
		p.usersCache[pv] = byNode
	}
	return byNode[name]
}
