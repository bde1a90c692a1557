package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var objectTooLarge = Check{
	Name:    "object-too-large",
	Subject: "the object",
	When: "The purge of its namespace or CRD fails because a request is too large. Deleting an object that has a finalizer, or a running pod, first writes a deletionTimestamp to it. " +
		"Of such objects, those near etcd's default limit of 1.5 MiB are named, or else the largest.",
	Lookalike: "An object within a kilobyte of that limit is a note until a purge fails on it. Any other object is deleted without a write.",
	run:       (*pass).checkSizes,
}

const (
	defaultRequestLimit = 3 << 19
	// deletionMargin is ample for the request's own framing, and for the fields that a deletion adds.
	deletionMargin = 1 << 10
)

// needsMarking reports whether deleting an object would first write it again, with a deletionTimestamp.
func needsMarking(o *cluster.Object) bool {
	graceful := o.Pod() != nil && o.Pod().Node != "" && !o.Pod().Finished()
	return o.Deletion == nil && o.Fault == nil && (len(o.Finalizers) > 0 || graceful)
}

// nearLimit is false for an object above the default limit: that it was stored shows that the limit has been raised.
func nearLimit(o *cluster.Object) bool {
	return o.Size > defaultRequestLimit-deletionMargin && o.Size <= defaultRequestLimit && needsMarking(o)
}

// sizeError is the error in a Namespace's or CRD's status which says that etcd, or gRPC on the way there, refused a write for its size.
func sizeError(container *cluster.Object) string {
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
	if container.Deletion == nil || sizeError(container) == "" {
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
			complaints[o] = sizeError(container)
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
