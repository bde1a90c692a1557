package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var versionDropped = Check{
	Name:    "version-dropped",
	Subject: "the object",
	When:    "It is stored in a version that its CRD no longer has or, if it is built in, that this API server does not read. That fails every list of the resource.",
	Lookalike: "A version that the CRD lists but does not serve, and an old built-in version that is still read. " +
		"Where etcd does not show whether an old version is still read, there is one note per resource.",
	run: func(p *pass) (findings []Finding) {
		for _, resource := range p.Resources() {
			if p.IsCustom(resource) {
				findings = append(findings, each(p.All(resource), p.checkVersion)...)
			} else if resource.Group() != "" {
				findings = append(findings, p.checkBuiltinVersions(resource)...)
			}
		}
		return findings
	},
}

func (p *pass) checkVersion(o *cluster.Object) *Finding {
	version := p.outages.DroppedVersion(o)
	if version == "" {
		return nil
	}
	crd := p.Find(cluster.DefinitionRef(o.Resource))
	definition := crd.Definition()
	unserved := fmt.Sprintf(`{"name":%s,"served":false,"storage":false,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}`,
		jsonString(version))
	listAgain := p.jsonPatch("list the version "+version+" again",
		"Lists the version again, unserved, so that the object can be read. A conversion webhook, if there is one, must still know it.",
		crd.Key, patchOp{"add", "/spec/versions/-", []byte(unserved)})
	listAgain.change = func() (change forecast.Change) {
		for _, other := range p.All(o.Resource) {
			if other.APIVersion == o.APIVersion {
				change.Requests = append(change.Requests, forecast.Request{Verb: forecast.Lift, Object: other})
			}
		}
		return change
	}
	return &Finding{
		Summary:  fmt.Sprintf("It is stored as %s, which its CRD no longer has, so the API cannot read or list it.", version),
		Evidence: []string{fmt.Sprintf("its apiVersion is %s, and the CRD has the versions %v", o.APIVersion, definition.Versions)},
		Fixes: []Fix{
			listAgain,
			p.toolOn("relabel "+p.Name(o.Key), "Relabels the object without converting it. The API drops any field that the new version lacks.",
				"its version was dropped", "edit", o.Key,
				"--patch", fmt.Sprintf(`{"apiVersion":%s}`, jsonString(definition.Group+"/"+definition.StorageVersion))).requesting(forecast.Lift, o),
			p.removeFix("Removes it and its dependents from etcd.", "its version was dropped", o.Key),
		},
	}
}

func (p *pass) checkBuiltinVersions(resource registry.Resource) []Finding {
	var doubtful []*cluster.Object
	findings := each(cluster.Where(p.All(resource), p.outages.StoredUnserved), func(o *cluster.Object) *Finding {
		if p.outages.DroppedVersion(o) != "" {
			return p.reportBuiltinVersion(o)
		}
		if o.Untyped && p.Serves(resource.Group()+"/"+p.Catalog.Type(resource).Version) {
			doubtful = append(doubtful, o)
		}
		return nil
	})
	if len(doubtful) == 0 {
		return findings
	}
	return append(findings, Finding{
		Severity: Note, Key: registry.Dir(doubtful[0].Key, doubtful[0].Ref),
		Summary: fmt.Sprintf("%s stored as %s, which is not served and which current Kubernetes no longer reads. Lists fail as soon as this cluster runs a release that does not read it.",
			amount.Count(len(doubtful), "object"), doubtful[0].APIVersion),
		Evidence: p.listed("stored so", doubtful),
		Fixes:    []Fix{harmlessFix(ViaAPI, "list "+string(resource), "Shows whether the API server still reads them.", p.kubectl("get", string(resource), "-A"))},
	})
}

func (p *pass) reportBuiltinVersion(o *cluster.Object) *Finding {
	f := &Finding{
		Summary:  fmt.Sprintf("It is stored as %s, which this API server does not read, so every list of %s that includes it fails.", o.APIVersion, o.Resource),
		Evidence: []string{"no APIService serves " + o.APIVersion + ", though one serves its group"},
		Fixes: []Fix{
			harmlessFix(ViaEtcd, "save "+p.Name(o.Key), "Prints what can be read of it, to write it again in a version that is served.",
				p.Tool+" "+shell.Join(slices.Concat([]string{"get"}, p.Words(o.Key), []string{"-o", "yaml"})...)),
			p.removeFix("Removes it and its dependents from etcd. Create it again afterwards.", "its version was dropped", o.Key),
		},
	}
	if quote := p.outages.UnreadVersionQuote(o); quote != "" {
		f.Evidence = append(f.Evidence, "the namespace controller reports: "+quote)
	}
	return f
}
