package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var attachmentStuck = Check{
	Name:    "attachment-stuck",
	Subject: "the VolumeAttachment",
	When:    "Its node is unreachable or gone, its PV is gone, its deletion is stuck, the Node's status disagrees with it, or its volume is still mounted where no pod uses it.",
	Lookalike: "An inline volume has no PV. An attachment younger than `--stuck-after` may not have reached the Node's status yet. " +
		"A volume stays mounted for some seconds after its last pod, so that is a note until a pod waits for it or a node report shows why.",
	run: func(p *pass) []Finding { return each(p.All(registry.VolumeAttachments), p.checkAttachment) },
}

func (p *pass) checkAttachment(o *cluster.Object) *Finding {
	a := o.Attachment()
	if a == nil {
		return nil
	}
	f := &Finding{BlockedBy: keys(p.holders(o)), Evidence: []string{
		fmt.Sprintf("it attaches %s to %s through %s, and its status says attached: %t", volumeName(a), a.Node, a.Attacher, a.Attached),
		p.nodeEvidence(a.Node),
	}}
	var causes []string
	if state := p.NodeState(a.Node); !state.MayBeAlive() {
		causes = append(causes, fmt.Sprintf("its node %s is %s", a.Node, state))
		f.Fixes = p.fenceFixes(a.Node, o.Key)
	}
	pv := p.Find(cluster.VolumeRef(a.Volume))
	if a.Volume != "" && pv == nil {
		causes = append(causes, "its PV is gone")
	}
	if p.stuck(o) {
		causes = append(causes, "it has been detaching for "+p.since(o.Deletion.Deadline))
		f.Evidence = slices.Concat(f.Evidence, []string{p.deletionEvidence(o)}, describeFinalizers(o.Finalizers, o.Deletion.Managers))
	} else if disagreement := p.statusDisagreement(o, pv); disagreement != "" {
		causes = append(causes, disagreement)
	}
	if len(causes) == 0 {
		return p.checkOutlivedAttachment(o, pv, f)
	}
	if a.Error != "" {
		f.Evidence = append(f.Evidence, "the attacher reports: "+a.Error)
	}
	f.Summary = fmt.Sprintf("It holds %s, but %s.", volumeName(a), strings.Join(causes, ", and "))
	if p.NodeState(a.Node).MayBeAlive() || p.Machine(a.Node) == nil {
		f.Fixes = append(f.Fixes, p.attachmentFixes(o)...)
	}
	return f
}

// checkOutlivedAttachment completes f if the kubelet has not unmounted a volume whose pods have gone, and otherwise
// returns nil. It does not offer to delete the attachment, which would detach a disk that is mounted.
func (p *pass) checkOutlivedAttachment(o, pv *cluster.Object, f *Finding) *Finding {
	a, volume := o.Attachment(), pv.Volume()
	node := p.Find(cluster.NodeRef(a.Node)).Node()
	if node == nil || volume == nil || !slices.Contains(node.InUse, volume.UniqueName) || o.Deletion != nil {
		return nil
	}
	if slices.ContainsFunc(p.usersOn(a.Node, pv), func(pod *cluster.Object) bool { return !pod.HasStopped() || pod.Deletion != nil }) ||
		p.namespacesWithOpaquePods()[volume.Claim.Namespace] {
		return nil
	}
	f.Summary = fmt.Sprintf("It holds %s on %s, where no pod uses it, as the kubelet has not unmounted it.", volumeName(a), a.Node)
	f.Evidence = append(f.Evidence, "the Node's status lists the volume as in use")
	f.Fixes = []Fix{p.reportFix(a.Node, o.Key)}
	f.onMachine = true
	var waiting []*cluster.Object
	// No pod waits for the attachment of a shared volume, which may have thousands of both.
	if volume.ForOneNode() {
		waiting = cluster.Where(p.PodsUsing(volume.Claim), func(pod *cluster.Object) bool { return slices.Contains(p.attachmentsInTheWay(pod), o) })
	}
	if len(waiting) > 0 {
		f.Summary += " That keeps " + p.Some(waiting) + " from starting."
		f.Evidence = append(f.Evidence, p.startFailures(waiting[0])...)
	}
	culprits := p.keysHolding(p.Machine(a.Node), volume.UniqueName)
	if len(culprits) > 0 {
		f.BlockedBy = append(f.BlockedBy, culprits...)
		f.Fixes = []Fix{p.kubeletLogFix(a.Node, a.Volume)}
	}
	// Nothing in etcd tells when its last pod went.
	overdue := func(pod *cluster.Object) bool { return p.Clock.Now.Sub(pod.Created()) > p.StuckAfter }
	if p.StuckAfter > 0 && len(culprits) == 0 && !slices.ContainsFunc(waiting, overdue) {
		f.Severity, f.Summary = Note, f.Summary+" For some seconds after a pod has gone, that is normal."
	}
	return f
}

func (p *pass) findNamespacesWithOpaquePods() map[string]bool {
	namespaces := map[string]bool{}
	for _, pod := range cluster.Where(p.All(registry.Pods), (*cluster.Object).Opaque) {
		namespaces[pod.Namespace] = true
	}
	return namespaces
}

// keysHolding finds in a node report what keeps a volume mounted, and gives the keys under which that is reported:
// the Node's for a busy staged mount, and the pod's for a pod that has no record.
func (p *pass) keysHolding(m *cluster.Machine, volume string) (holding []string) {
	if m == nil {
		return nil
	}
	isIt := func(mount node.Mount) bool { return mount.UniqueName() == volume }
	if slices.ContainsFunc(node.BusyMounts(m.Staged), isIt) {
		holding = append(holding, p.Key(cluster.NodeRef(m.Name)))
	}
	for _, pod := range m.Strays {
		if slices.ContainsFunc(pod.Mounts, isIt) {
			holding = append(holding, p.strayKey(m, pod))
		}
	}
	return holding
}

// attachmentsInTheWay lists, for a Pending pod, the attachments that hold its single-node volumes on other nodes.
func (p *pass) attachmentsInTheWay(o *cluster.Object) (attachments []*cluster.Object) {
	pod := o.Pod()
	if pod == nil || pod.Node == "" || o.Deletion != nil || cmp.Or(pod.Phase, corev1.PodPending) != corev1.PodPending {
		return nil
	}
	for _, name := range pod.Claims {
		if claim := p.Find(cluster.ClaimRef(o.Namespace, name)); claim != nil {
			if pv := p.VolumeOf(claim); pv.Volume() != nil && pv.Volume().ForOneNode() {
				attachments = append(attachments, cluster.Where(p.AttachmentsOf(pv.Name), func(a *cluster.Object) bool { return a.Attachment().Node != pod.Node })...)
			}
		}
	}
	return attachments
}

func volumeName(a *cluster.Attachment) string {
	if a.Volume == "" {
		return "an inline volume"
	}
	return "pv/" + a.Volume
}

// statusDisagreement judges only CSI volumes, as the name by which a Node lists any other is not in etcd.
func (p *pass) statusDisagreement(o, pv *cluster.Object) string {
	a, volume := o.Attachment(), pv.Volume()
	node := p.Find(cluster.NodeRef(a.Node)).Node()
	if node == nil || volume == nil || volume.UniqueName == "" || o.Deletion != nil || p.Clock.Now.Sub(o.Created()) <= p.StuckAfter {
		return ""
	}
	switch listed := slices.Contains(node.Attached, volume.UniqueName); {
	case a.Attached && !listed:
		return "the Node's status does not list the volume as attached"
	case !a.Attached && listed:
		return "it says detached while the Node's status lists the volume as attached"
	}
	return ""
}

func (p *pass) attachmentFixes(o *cluster.Object) []Fix {
	flags, warning := p.fencedFlags(o.Attachment().Node)
	fixes := []Fix{p.describeFix("Shows the attacher's errors. If the CSI driver's controller can be healed, that is the whole fix.", o)}
	if o.Deletion == nil {
		fixes = append(fixes, p.kubectlDelete(warning+"Asks the CSI driver to detach the disk. A pod that still has it mounted loses it mid-write.", o.Key))
	} else {
		fixes = append(fixes, p.finalizerFixes(o)...)
	}
	return append(fixes, p.removeFix(warning+"Forgets the attachment without detaching the disk: do that at the storage provider.",
		"stale attachment", o.Key, flags...))
}
