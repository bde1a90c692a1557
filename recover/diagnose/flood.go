package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// mostlyFinished reports whether more than half of some objects are pods that have stopped for good, as evicted ones have.
func mostlyFinished(objects []*cluster.Object) bool {
	return 2*len(cluster.Where(objects, (*cluster.Object).HasStopped)) > len(objects)
}

// narrowToSurplus says which objects a finding on space is about. The largest resource may simply be the cluster's Secrets, and a
// pod that runs is never surplus, however many dead ones share its labels.
func (p *pass) narrowToSurplus(f *Finding, culprit usage) {
	resource, flood := culprit.objects[0].Resource, p.flood(culprit)
	inFlood := func(o *cluster.Object) bool {
		return flood != nil && o.Resource == resource && o.Namespace == flood[0].Namespace
	}
	switch {
	case resource == registry.Events:
	case resource != registry.Pods:
		f.about = inFlood
	case flood == nil:
		f.about = (*cluster.Object).HasStopped
		p.leadWithFinished(f, culprit.objects, "", "-A")
	default:
		f.about = func(o *cluster.Object) bool { return inFlood(o) && o.HasStopped() }
		p.leadWithFinished(f, flood, " in "+flood[0].Namespace, "-n", flood[0].Namespace)
	}
}

// leadWithFinished offers to remove only the finished pods, if they are most of them. scope is the flags that reach them.
func (p *pass) leadWithFinished(f *Finding, pods []*cluster.Object, where string, scope ...string) {
	if !mostlyFinished(pods) {
		return
	}
	finished := len(cluster.Where(pods, f.about))
	f.Summary += fmt.Sprintf(" Of them, %d%s have finished or were evicted.", finished, where)
	risk := fmt.Sprintf("Removes those %d, with their logs, and no pod that runs or has yet to. Stop what produces them first, and run free-space afterwards.", finished)
	fix := p.removeAllFix(risk, "a flood of finished pods", registry.Pods, f.about, slices.Concat(scope, []string{"--finding", "space-low"})...)
	fix.Action = "remove the finished pods from etcd"
	f.Fixes = []Fix{fix}
}
