package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

var versionDropped = Check{
	Name:      "version-dropped",
	Subject:   "the object",
	When:      "It is stored in a version that its CRD no longer has, which fails every list of the resource.",
	Lookalike: "A version that the CRD lists but does not serve.",
	run: func(p *pass) (findings []Finding) {
		for _, resource := range p.Resources() {
			if p.IsCustom(resource) {
				findings = append(findings, each(p.All(resource), p.checkVersion)...)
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
