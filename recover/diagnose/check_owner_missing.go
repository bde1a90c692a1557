package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var ownerMissing = Check{
	Name:      "owner-missing",
	Subject:   "any object but a Pod",
	When:      "All its owners are gone or have another UID, and the garbage collector has not acted.",
	Lookalike: "An object that still has one owner, is already being deleted, or whose owner an aggregated API serves.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.checkOwners) },
}

func (p *pass) checkOwners(o *cluster.Object) *Finding {
	if len(o.Owners) == 0 || o.Resource == registry.Pods || o.Deletion != nil {
		return nil
	}
	var evidence []string
	for _, owner := range o.Owners {
		if _, gone := p.Owner(o, owner); !gone {
			return nil
		}
		evidence = append(evidence, p.missingOwnerEvidence(o, owner))
	}
	summary := fmt.Sprintf("Its owner %s %s is gone.", o.Owners[0].Kind, o.Owners[0].Name)
	if len(o.Owners) > 1 {
		summary = fmt.Sprintf("All its %d owners are gone.", len(o.Owners))
	}
	if owner := p.model.UnservedOwner(o); owner != nil {
		summary += fmt.Sprintf(" The garbage collector cannot look up %s in %s, which is not served, and so leaves it alone.", owner.Kind, owner.APIVersion)
	}
	return &Finding{
		Summary: summary, Evidence: evidence, BlockedBy: p.missingNamespaceOrCRD(o),
		Fixes: append(p.ownerlessFixes(o), p.removeFix("Removes it and its dependents from etcd.", "its owner is gone", o.Key)),
	}
}

func (p *pass) missingOwnerEvidence(o *cluster.Object, owner registry.Owner) string {
	named := fmt.Sprintf("it is owned by %s %s with UID %s", owner.Kind, owner.Name, owner.UID)
	ref, known := p.OwnerRef(o, owner)
	if !known {
		return named + ", and no CRD or APIService serves that kind in " + owner.APIVersion
	}
	if namesake := p.Find(ref); namesake != nil {
		return named + ", and the one of that name now has UID " + string(namesake.UID)
	}
	return named + ", and there is no key " + p.Key(ref)
}

func (p *pass) ownerlessFixes(o *cluster.Object) []Fix {
	fixes := []Fix{
		p.mergePatch("drop the owners of "+p.Name(o.Key), "Keeps the object, with no owner. Otherwise the garbage collector deletes it whenever it can.", o.Key, `{"metadata":{"ownerReferences":null}}`),
		p.kubectlDelete("Deletes it and its dependents, as the garbage collector would.", o.Key),
	}
	if ref, known := p.OwnerRef(o, o.Owners[0]); known {
		fixes = append(fixes, p.restoreFixes(p.Key(ref))...)
	}
	return fixes
}
