package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var crdMissing = Check{
	Name:      "crd-missing",
	Subject:   "the missing CRD",
	When:      "Custom resources remain after their CRD has gone. The API cannot see them, and they return when the CRD does.",
	Lookalike: "Objects that an aggregated API keeps in this etcd.",
	run:       (*pass).checkMissingDefinitions,
}

func (p *pass) checkMissingDefinitions() (findings []Finding) {
	for _, resource := range p.MissingDefinitions() {
		key, objects := p.Key(cluster.DefinitionRef(resource)), p.All(resource)
		findings = append(findings, Finding{
			Key:      key,
			Summary:  fmt.Sprintf("The CRD is gone, but etcd still holds %s of it. Installing the CRD again brings them back.", amount.Count(len(objects), "object")),
			Evidence: append([]string{"there is no key " + key}, p.remains(cluster.DefinitionRef(resource))...),
			Fixes: append(p.restoreFixes(key),
				p.removeFix("Removes the objects and their dependents, skipping every finalizer's clean-up.", "left over from a deleted CRD", key)),
			covers: func(o *cluster.Object) bool { return o.Resource == resource },
		})
	}
	return findings
}
