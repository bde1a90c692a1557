package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var allocatedTwice = Check{
	Name:      "allocated-twice",
	Subject:   "the Node or ResourceClaim that came into etcd later",
	When:      "Its podCIDR overlaps that of another Node, or another ResourceClaim has one of its devices.",
	Lookalike: "Claims that each have a share of a device, and one with `adminAccess`.",
	run:       (*pass).checkAllotments,
}

func (p *pass) checkAllotments() []Finding {
	holders := cluster.Where(slices.Concat(p.All(registry.Nodes), p.All(cluster.DeviceClaims)), (*cluster.Object).HasAllotment)
	slices.SortStableFunc(holders, func(a, b *cluster.Object) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	var given cluster.Allotments
	return each(holders, func(o *cluster.Object) *Finding {
		rival, what := given.Rival(o)
		given.Add(o)
		if rival == nil {
			return nil
		}
		return p.twinFinding(o, rival, what)
	})
}

func (p *pass) twinFinding(o, rival *cluster.Object, what string) *Finding {
	f := &Finding{
		Summary:  fmt.Sprintf("Its %s is also given to %s.", what, p.Name(rival.Key)),
		Evidence: []string{fmt.Sprintf("its key was created at revision %d, and that of %s at %d", o.CreateRevision, p.Name(rival.Key), rival.CreateRevision)},
		Fixes:    []Fix{p.describeFix("Shows what it was given, and which pods use that.", o)},
	}
	if o.Resource == registry.Nodes {
		f.Summary += " If the network plugin uses podCIDRs, pods on the two can get the same address."
		f.Fixes = append(f.Fixes, p.kubectlDelete("A podCIDR cannot be changed, so the Node must register anew. Drain it first, and note its labels and taints. "+
			"Afterwards restart "+controllerManager+", which would otherwise count the range as free, and then the node's kubelet.", o.Key))
		return f
	}
	f.Summary += " The pods of both may use it at once."
	for _, pod := range p.InNamespace(o.Namespace) {
		if pod.Resource == registry.Pods && slices.Contains(o.DeviceClaim().ReservedFor, pod.UID) {
			f.Fixes = append(f.Fixes, p.kubectlDelete("Stops the pod. The claim gives its devices back once no pod uses it.", pod.Key))
		}
	}
	return f
}
