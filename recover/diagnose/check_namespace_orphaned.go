package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var namespaceOrphaned = Check{
	Name:      "namespace-orphaned",
	Subject:   "the missing Namespace",
	When:      "Objects live on in a namespace that has no key, as after `etcdctl del` or a forced finalize.",
	Lookalike: "Events outlive their namespace until they expire, and do not count.",
	run:       (*pass).checkOrphanedNamespaces,
}

func (p *pass) checkOrphanedNamespaces() (findings []Finding) {
	for _, name := range p.MissingNamespaces() {
		key, content := p.Key(cluster.NamespaceRef(name)), p.Content(name)
		findings = append(findings, Finding{
			Key:      key,
			Summary:  fmt.Sprintf("The Namespace is gone, but its content lives on and cannot be updated: %s.", cluster.Tally(content)),
			Evidence: append([]string{"there is no key " + key}, p.remains(cluster.NamespaceRef(name))...),
			Fixes: slices.Concat(
				[]Fix{p.createNamespaceFix("Makes the content usable again under a new Namespace without the old labels. To be rid of it, delete the namespace as usual afterwards.", name)},
				p.restoreFixes(key),
				[]Fix{p.removeFix("Removes the content, skipping every finalizer's clean-up. Guards refuse while a pod may be running or a volume's data would be lost.",
					"left over from a deleted namespace", key)}),
			covers: func(o *cluster.Object) bool { return o.Namespace == name },
		})
	}
	return findings
}
