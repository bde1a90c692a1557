package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var fieldMistyped = Check{
	Name:    "field-mistyped",
	Subject: "the custom resource",
	When:    "A field has another type than the schema of its stored version says. A controller that decodes the kind into that schema's types cannot list any of it.",
	Lookalike: "A null, an integer where a number belongs, and a field that the schema lacks. An object that fits another served version is a note. " +
		"Patterns, ranges and rules are not checked.",
	run: func(p *pass) (findings []Finding) {
		for _, crd := range p.All(registry.Definitions) {
			findings = append(findings, p.checkTypes(crd)...)
		}
		return findings
	},
}

func (p *pass) checkTypes(crd *cluster.Object) []Finding {
	schemas := p.Schemas(crd)
	type shape struct {
		version string
		outline registry.Outline
	}
	verdicts := map[shape][]registry.Mismatch{}
	mismatches := func(version string, o *cluster.Object) []registry.Mismatch {
		s := shape{version, o.Outline()}
		found, known := verdicts[s]
		if !known {
			// The only error is for an empty outline, which belongs to a value that could not be read.
			found, _ = schemas[version].Mismatches(s.outline)
			verdicts[s] = found
		}
		return found
	}
	return each(p.Inside(crd.Ref), func(o *cluster.Object) *Finding {
		found := mismatches(o.Version(), o)
		if len(found) == 0 || o.Fault != nil {
			return nil
		}
		f := p.reportTypes(o, found)
		// Without a conversion webhook, what is written in one version is stored unchanged under the name of another.
		for _, version := range crd.Definition().Served {
			if schemas[version] != nil && len(mismatches(version, o)) == 0 {
				f.Severity, f.Summary = Note, f.Summary+" It does fit the schema of "+version+"."
				break
			}
		}
		return f
	})
}

func (p *pass) reportTypes(o *cluster.Object, mismatches []registry.Mismatch) *Finding {
	first := mismatches[0]
	f := &Finding{
		Summary: fmt.Sprintf("Its field %s is of the type %s, where the CRD's schema says %s. A controller that expects that cannot list %s.",
			first.Field(), first.Holds, first.Want, o.Resource),
	}
	if first.Path[0] == "status" {
		f.Summary += " If the CRD has a status subresource, add --subresource=status to the fix."
	}
	f.Fixes = []Fix{remedy(ViaAPI, "correct "+first.Field(), "Opens an editor. The API server checks what you save.", p.kubectlOn("edit", o.Key))}
	for _, m := range mismatches[:min(len(mismatches), listedInEvidence)] {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s: %s, and the schema of %s says %s", m.Field(), m.Holds, o.Version(), m.Want))
	}
	if slices.Contains(first.Path, registry.AnyItem) {
		return f
	}
	patch := "null"
	for _, name := range slices.Backward(first.Path) {
		patch = fmt.Sprintf("{%s:%s}", jsonString(name), patch)
	}
	risk := "Removes the field, so that any default applies; put the right value in place of null to keep it."
	f.Fixes = append(f.Fixes, p.mergePatch("remove "+first.Field(), risk, o.Key, patch),
		p.toolOn("remove "+first.Field(), "For when the API refuses the patch. "+risk, "a field has the wrong type", "edit", o.Key, "--patch", patch))
	return f
}
