package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var attachmentStuck = Check{
	Name:      "attachment-stuck",
	Subject:   "the VolumeAttachment",
	When:      "Its node is unreachable or gone, its PV is gone, its deletion is stuck, or the Node's status disagrees with it.",
	Lookalike: "An inline volume has no PV. An attachment younger than `--stuck-after` may not have reached the Node's status yet.",
	run:       func(p *pass) []Finding { return each(p.All(registry.VolumeAttachments), p.checkAttachment) },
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
		f.Fixes = p.fenceFixes(a.Node)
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
		return nil
	}
	if a.Error != "" {
		f.Evidence = append(f.Evidence, "the attacher reports: "+a.Error)
	}
	f.Summary = fmt.Sprintf("It holds %s, but %s.", volumeName(a), strings.Join(causes, ", and "))
	f.Fixes = append(f.Fixes, p.attachmentFixes(o)...)
	return f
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
