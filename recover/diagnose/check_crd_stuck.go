package diagnose

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var crdStuck = Check{
	Name:      "crd-stuck",
	Subject:   "the CRD",
	When:      "It is stuck. The finding lists the objects that remain.",
	Lookalike: "A CRD whose deletion began less than `--stuck-after` ago.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Definitions), p.checkStuckDefinition) },
}

func (p *pass) checkStuckDefinition(crd *cluster.Object) *Finding {
	if !p.stuck(crd) {
		return nil
	}
	f, _ := p.stuckFinding(crd)
	f.Evidence = append(f.Evidence, p.remains(crd.Ref)...)
	if failure := crd.Definition().CleanupError; failure != "" {
		f.Evidence = append(f.Evidence, "the API server reports: "+failure)
	}
	if f.Severity != Note {
		f.Fixes = append(f.Fixes, p.removeFix("Removes the CRD and all its objects, in every namespace, skipping every finalizer's clean-up.", "stuck terminating", crd.Key))
	}
	return f
}
