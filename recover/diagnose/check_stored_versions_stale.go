package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var storedVersionsStale = Check{
	Name:      "stored-versions-stale",
	Subject:   "the CRD, as a note",
	When:      "Its `status.storedVersions` has a version in which no object is stored. The API server refuses an upgrade of the CRD that drops that version.",
	Lookalike: "A version that an object is still stored in, or may be because it cannot be read.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Definitions), p.checkStoredVersions) },
}

func (p *pass) checkStoredVersions(crd *cluster.Object) *Finding {
	definition, objects := crd.Definition(), p.Inside(crd.Ref)
	if definition == nil || len(definition.Stored) < 2 || slices.ContainsFunc(objects, func(o *cluster.Object) bool { return o.Fault != nil }) {
		return nil
	}
	var used, unused []string
	for _, version := range definition.Stored {
		if version == definition.StorageVersion || slices.ContainsFunc(objects, func(o *cluster.Object) bool { return o.Version() == version }) {
			used = append(used, version)
		} else {
			unused = append(unused, version)
		}
	}
	if len(unused) == 0 {
		return nil
	}
	before, _ := json.Marshal(definition.Stored)
	after, _ := json.Marshal(used)
	patch, _ := json.Marshal([]patchOp{{"test", "/status/storedVersions", before}, {"replace", "/status/storedVersions", after}})
	risk := "It needs kubectl 1.24. A backup that holds objects in the old version cannot be restored once the CRD drops it."
	if !p.Status.Live() {
		risk += " This is judged from a file: scan live etcd first."
	}
	return &Finding{
		Severity: Note,
		Summary:  fmt.Sprintf("Its status.storedVersions lists %s, which no object is stored in. That blocks an upgrade that drops it, and can safely be trimmed.", strings.Join(unused, " and ")),
		Evidence: []string{fmt.Sprintf("it has %s, and new ones are stored as %s", amount.Count(len(objects), "object"), definition.StorageVersion)},
		Fixes:    []Fix{remedy(ViaAPI, "trim storedVersions", risk, p.kubectlOn("patch", crd.Key, "--subresource=status", "--type=json", "-p", string(patch)))},
	}
}
