package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

var objectTooLarge = Check{
	Name:    "object-too-large",
	Subject: "the object",
	When: "It has a finalizer or is a running pod, so deleting it first writes a deletionTimestamp, and its namespace or CRD reports that the request is too large. " +
		"Of several, those near etcd's default limit of 1.5 MiB are named, or else the largest.",
	Lookalike: "One within a kilobyte of that limit that no purge has failed on is a note. Any other object is deleted without a write.",
	run:       (*pass).checkSizes,
}

const (
	defaultRequestLimit = 3 << 19
	// deletionMargin is ample for the request's own framing, and for the fields that a deletion adds.
	deletionMargin = 1 << 10
)

func needsMarking(o *cluster.Object) bool {
	graceful := o.Pod() != nil && o.Pod().Node != "" && !o.Pod().Finished()
	return o.Deletion == nil && o.Fault == nil && (len(o.Finalizers) > 0 || graceful)
}

// nearLimit is false of a larger object, which shows that the limit has been raised.
func nearLimit(o *cluster.Object) bool {
	return o.Size > defaultRequestLimit-deletionMargin && o.Size <= defaultRequestLimit && needsMarking(o)
}

// sizeComplaint is a purge's report that etcd, or gRPC on the way there, refused a write for its size.
func sizeComplaint(container *cluster.Object) string {
	var complaints []string
	if state := container.NamespaceState(); state != nil {
		complaints = state.Errors
	} else if definition := container.Definition(); definition != nil {
		complaints = []string{definition.CleanupError}
	}
	for _, complaint := range complaints {
		if strings.Contains(complaint, "request is too large") || strings.Contains(complaint, "message larger than max") {
			return complaint
		}
	}
	return ""
}

func (p *pass) tooLargeToDelete(container *cluster.Object) []*cluster.Object {
	if container.Deletion == nil || sizeComplaint(container) == "" {
		return nil
	}
	candidates := cluster.Where(p.Inside(container.Ref), needsMarking)
	if near := cluster.Where(candidates, nearLimit); len(near) > 0 || len(candidates) == 0 {
		return near
	}
	// No API server can run on an etcd whose limit is lower than this.
	const surelyFits = 16 << 10
	largest := slices.MaxFunc(candidates, func(a, b *cluster.Object) int { return cmp.Compare(a.Size, b.Size) })
	return cluster.Where([]*cluster.Object{largest}, func(o *cluster.Object) bool { return o.Size > surelyFits })
}

func (p *pass) checkSizes() []Finding {
	complaints := map[*cluster.Object]string{}
	for _, container := range slices.Concat(p.All(registry.Namespaces), p.All(registry.Definitions)) {
		for _, o := range p.tooLargeToDelete(container) {
			complaints[o] = sizeComplaint(container)
		}
	}
	return each(p.Objects(), func(o *cluster.Object) *Finding {
		if !nearLimit(o) && (len(complaints) == 0 || complaints[o] == "") {
			return nil
		}
		f := &Finding{
			Severity: Note, Summary: "It is so near etcd's default request limit that it may be too large to be marked as deleted.",
			Evidence: []string{fmt.Sprintf("it has %d bytes, and the default limit is %d", o.Size, defaultRequestLimit)},
			Fixes:    []Fix{remedy(ViaAPI, "shrink "+p.Name(o.Key), "Opens an editor. What you take out, such as part of an annotation, is lost.", p.kubectlOn("edit", o.Key))},
		}
		if complaints[o] == "" {
			return f
		}
		f.Severity, f.Summary = Problem, "It is too large to be marked as deleted: with a deletionTimestamp it would exceed etcd's request limit."
		f.Evidence = append(f.Evidence, "the purge reports: "+complaints[o])
		f.Fixes[0] = f.Fixes[0].requesting(forecast.Delete, o)
		f.Fixes = append(f.Fixes, p.removeFix("Removes it and its dependents from etcd, skipping every finalizer's clean-up.", "too large to be deleted", o.Key))
		return f
	})
}
