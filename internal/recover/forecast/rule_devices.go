package forecast

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// deviceClaims keeps a ResourceClaim while it is reserved for a pod. One that was made from a template is owned by its pod.
var deviceClaims = rule{
	gone: func(r *run, o *cluster.Object) {
		if o.Resource != registry.Pods {
			return
		}
		for _, claim := range r.deviceClaimsOf(o) {
			r.finish(claim, o, "it is being deleted, and no pod uses its devices any more")
		}
	},
	finalizers: []finalizerRule{
		{finalizer.DeviceProtection, cluster.DeviceClaims, func(r *run, claim *cluster.Object) hold {
			if claim.DeviceClaim() == nil {
				return indefinitely(claim, "the finalizer "+finalizer.DeviceProtection)
			}
			var pods []*cluster.Object
			for _, uid := range claim.DeviceClaim().ReservedFor {
				pods = append(pods, r.podWithUID(uid)...)
			}
			return hold{by: pods, while: func(pod *cluster.Object) bool { return !pod.Pod().Finished() }}
		}},
	},
}

func (l *lookups) deviceClaimsOf(pod *cluster.Object) []*cluster.Object {
	return l.reserved.get(pod.UID, func(add func(types.UID, *cluster.Object)) {
		for _, o := range l.index.All(cluster.DeviceClaims) {
			if claim := o.DeviceClaim(); claim != nil {
				for _, uid := range claim.ReservedFor {
					add(uid, o)
				}
			}
		}
	})
}

func (l *lookups) podWithUID(uid types.UID) []*cluster.Object {
	return l.deviceUsers.get(uid, func(add func(types.UID, *cluster.Object)) {
		for _, pod := range l.index.All(registry.Pods) {
			if pod.Pod() != nil && len(l.deviceClaimsOf(pod)) > 0 {
				add(pod.UID, pod)
			}
		}
	})
}
