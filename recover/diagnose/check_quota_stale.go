package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var quotaStale = Check{
	Name:      "quota-stale",
	Subject:   "the ResourceQuota",
	When:      "kube-controller-manager has stopped, and the quota is full only because it still counts objects that are gone.",
	Lookalike: "While kube-controller-manager runs it counts again within minutes. Only counts of objects are checked, and not amounts such as memory.",
	run: func(p *pass) []Finding {
		if !p.controllersStopped() {
			return nil
		}
		return each(p.All(cluster.Quotas), p.checkQuota)
	},
}

func (p *pass) checkQuota(o *cluster.Object) *Finding {
	quota := o.Quota()
	if quota == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(quota.Used)) {
		resource := registry.Resource(strings.TrimPrefix(string(name), "count/"))
		used, hard := quota.Used[name], quota.Hard[name]
		if p.Catalog.Type(resource) == nil || used.Cmp(hard) < 0 {
			continue
		}
		existing := int64(len(cluster.Where(p.InNamespace(o.Namespace), func(counted *cluster.Object) bool {
			return counted.Resource == resource && (name != corev1.ResourcePods || counted.Pod() == nil || !counted.Pod().Finished())
		})))
		if existing < hard.Value() {
			return &Finding{
				Summary:  fmt.Sprintf("It refuses new %s: it counts %s of %s as used, and there are %d.", resource, &used, &hard, existing),
				Evidence: []string{"only " + controllerManager + " lowers status.used"},
				Fixes:    []Fix{p.describeFix("Shows what it counts.", o)},
			}
		}
	}
	return nil
}
