package diagnose

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var finalizerStuck = Check{
	Name:      "finalizer-stuck",
	Subject:   "any object that no other check covers",
	When:      "It is stuck. The finding names each finalizer, and who should have removed it, or the cycle in which owners wait for each other.",
	Lookalike: "A finalizer on an object that is not being deleted. An owner that only waits for a pod inside its grace period is a note.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.checkFinalizers) },
}

func (p *pass) checkFinalizers(o *cluster.Object) *Finding {
	if !p.stuck(o) {
		return nil
	}
	switch o.Resource {
	case registry.Namespaces, registry.Pods, registry.Claims, registry.Volumes, registry.VolumeAttachments, registry.Definitions:
		return nil
	}
	f, holders := p.stuckFinding(o)
	f.Evidence = append(f.Evidence, p.listed("waits for", holders)...)
	if !o.HasFinalizer(finalizer.Foreground) && !o.HasFinalizer(finalizer.Orphan) {
		dependents := cluster.Where(p.Dependents(o.UID), func(dependent *cluster.Object) bool { return dependent.Deletion == nil })
		f.Evidence = append(f.Evidence, p.listed("owns", dependents)...)
		if claims := cluster.Where(dependents, func(d *cluster.Object) bool { return d.Claim() != nil && len(d.Owners) == 1 }); len(claims) > 0 {
			f.Summary += " When it goes, so does " + p.Some(claims) + "."
		}
	}
	f.BlockedBy = append(f.BlockedBy, p.missingNamespaceOrCRD(o)...)
	if f.Severity != Note {
		f.Fixes = append(f.Fixes, p.removeFix("Removes it and its dependents from etcd, skipping every finalizer's clean-up.", "stuck terminating", o.Key))
	}
	return f
}

// missingNamespaceOrCRD gives the key of an object's Namespace, and of its CRD, if that is gone. The API cannot update the object without them.
func (p *pass) missingNamespaceOrCRD(o *cluster.Object) (missing []string) {
	if ref := cluster.NamespaceRef(o.Namespace); o.Namespace != "" && p.Find(ref) == nil {
		missing = append(missing, p.Key(ref))
	}
	if ref := cluster.DefinitionRef(o.Resource); p.IsCustom(o.Resource) && p.Find(ref) == nil {
		missing = append(missing, p.Key(ref))
	}
	return missing
}
