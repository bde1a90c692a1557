package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// protection keeps a claim while a scheduled pod names it, even a finished one, and a volume while it is bound.
var protection = rule{
	gone: func(r *run, o *cluster.Object) {
		for _, claim := range r.claimsOf(o) {
			r.finish(claim, o, "it is being deleted, and no pod uses it any more")
		}
	},
	finalizers: []finalizerRule{
		{finalizer.ClaimProtection, registry.Claims, func(r *run, claim *cluster.Object) hold {
			if r.podsElsewhere(claim) != "" {
				return indefinitely(claim, "any pod that uses it, which this etcd cannot show")
			}
			return hold{by: r.index.PodsUsing(claim.Ref), while: func(pod *cluster.Object) bool {
				return pod.Pod().Node != "" && !r.dropsEphemeral(pod, claim)
			}}
		}},
		{finalizer.VolumeProtection, registry.Volumes, (*run).whileBound},
	},
}

func (r *run) whileBound(pv *cluster.Object) hold {
	return hold{by: []*cluster.Object{r.index.ClaimOf(pv)}}
}
