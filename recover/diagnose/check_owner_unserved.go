package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var ownerUnserved = Check{
	Name:    "owner-unserved",
	Subject: "the dependent",
	When: "It names its owner in a version that is not served, so the garbage collector never deletes it, and that owner is stuck waiting for it. " +
		"If the owner is gone, `owner-missing` says so.",
	Lookalike: "Such a dependent is a note as long as its owner does not wait for it.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.checkOwnerVersions) },
}

func (p *pass) checkOwnerVersions(o *cluster.Object) *Finding {
	i := slices.IndexFunc(o.Owners, func(ref registry.Owner) bool {
		if !p.VersionIsGone(ref.APIVersion, ref.Kind) {
			return false
		}
		_, gone := p.Owner(o, ref)
		return !gone
	})
	if i < 0 || o.Deletion != nil {
		return nil
	}
	ref := o.Owners[i]
	f := &Finding{
		Severity: Note,
		Summary:  fmt.Sprintf("It names its owner %s %s in %s, which is not served, so the garbage collector never deletes it.", ref.Kind, ref.Name, ref.APIVersion),
		Evidence: []string{fmt.Sprintf("ownerReferences[%d] has the apiVersion %s", i, ref.APIVersion)},
		Fixes:    []Fix{p.describeFix("Shows its owner references.", o)},
	}
	owner, _ := p.Owner(o, ref)
	waits := owner != nil && owner.Deletion != nil && owner.HasFinalizer(finalizer.Foreground)
	if t := p.ownerType(ref); t != nil {
		if versions := p.ServedVersions(t, ""); len(versions) > 0 {
			path, served := fmt.Sprintf("/metadata/ownerReferences/%d/", i), t.Resource.Group()+"/"+versions[0]
			fix := p.jsonPatch("correct the owner reference of "+p.Name(o.Key), "The garbage collector then deletes it once its owner goes, or at once if that has gone.",
				o.Key, patchOp{"test", path + "uid", jsonString(string(ref.UID))}, patchOp{"replace", path + "apiVersion", jsonString(served)})
			if named := p.Find(registry.Ref{Resource: t.Resource, Namespace: o.Namespace, Name: ref.Name}); waits || (owner == nil && (named == nil || named.UID != ref.UID)) {
				fix = fix.requesting(forecast.Delete, o)
			}
			f.Fixes = append(f.Fixes, fix)
		}
	}
	if waits && ref.Blocks && p.stuck(owner) {
		f.Severity, f.Summary = Problem, f.Summary+" Its owner waits for it."
		f.Fixes = append(f.Fixes, p.kubectlDelete("Deletes it and its dependents, as the garbage collector would.", o.Key))
	}
	return f
}

// ownerType also follows the workloads that moved from the group extensions to apps.
func (p *pass) ownerType(ref registry.Owner) *registry.Type {
	if ref.APIVersion == "extensions/v1beta1" {
		return p.Catalog.ForKind("apps/v1", ref.Kind)
	}
	if t := p.Catalog.ForKind(ref.APIVersion, ref.Kind); t != nil && t.Resource.Group() != "" {
		return t
	}
	return nil
}
