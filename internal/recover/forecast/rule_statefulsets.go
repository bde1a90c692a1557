package forecast

import (
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// statefulSets deletes the pods that a StatefulSet has too many of and, under whenScaled: Delete, their claims.
// whenDeleted: Delete needs no rule, as it works through owner references.
var statefulSets = rule{
	written: func(r *run, old, o *cluster.Object) {
		was, is := old.StatefulSet(), o.StatefulSet()
		if is != nil && (was == nil || was.First != is.First || was.Replicas != is.Replicas || was.DeletesClaims != is.DeletesClaims) {
			r.scaleDown(o, nil)
		}
		if old == nil {
			r.scaleDown(r.setOf(o), o)
		}
	},
	gone: func(r *run, o *cluster.Object) {
		set := r.setOf(o)
		if !r.live(set) {
			return
		}
		if spec := set.StatefulSet(); spec.DeletesClaims && isSurplus(o, set) {
			for _, template := range spec.ClaimTemplates {
				r.take(r.inNamespaceOf(o, registry.Claims, template+"-"+o.Name), o, "its StatefulSet has whenScaled: Delete")
			}
		}
		// This pod may be what a scale-down was waiting for.
		r.scaleDown(set, o)
	},
}

// setOf is the StatefulSet that controls a pod, or nil.
func (l *lookups) setOf(o *cluster.Object) *cluster.Object {
	if o.Resource != registry.Pods || !o.InStatefulSet() {
		return nil
	}
	if set, _ := l.index.Owner(o, *o.Controller()); set.StatefulSet() != nil {
		return set
	}
	return nil
}

// ordinal is -1 for a pod whose name does not belong to the set.
func ordinal(pod, set *cluster.Object) int {
	suffix, found := strings.CutPrefix(pod.Name, set.Name+"-")
	n, err := strconv.Atoi(suffix)
	if !found || err != nil {
		return -1
	}
	return n
}

func isSurplus(pod, set *cluster.Object) bool {
	n, spec := ordinal(pod, set), set.StatefulSet()
	return n >= 0 && (n < spec.First || n >= spec.First+spec.Replicas)
}

func (r *run) scaleDown(set, cause *cluster.Object) {
	if !r.live(set) || r.peek(set).scaling {
		return
	}
	r.fate(set).scaling = true
	if cause == nil {
		cause = set
	}
	surplus := cached(&r.surplus, set, func() []*cluster.Object {
		pods := cluster.Where(r.index.Dependents(set.UID), func(o *cluster.Object) bool { return r.setOf(o) == set && isSurplus(o, set) })
		slices.SortFunc(pods, func(a, b *cluster.Object) int { return ordinal(b, set) - ordinal(a, set) })
		return pods
	})
	for i, pod := range surplus {
		var previousPod hold
		if !set.StatefulSet().Parallel {
			previousPod.by = surplus[max(0, i-1):i]
		}
		if pod.Deletion == nil {
			r.await(pod, []hold{previousPod}, func() { r.delete(pod, cause, "its StatefulSet is scaled down") })
		}
	}
}
