package forecast

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ephemeralVolumes are claims that a pod owns, so the collector deletes them with it. Unlike other claims, they
// are let go as soon as the pod has shut down, even while a finalizer keeps its record.
var ephemeralVolumes = rule{
	marked: func(r *run, o *cluster.Object) {
		for _, claim := range r.claimsOf(o) {
			if r.dropsEphemeral(o, claim) {
				r.finish(claim, o, "it is being deleted, and its pod has shut down")
			}
		}
	},
}

func (r *run) dropsEphemeral(pod, claim *cluster.Object) bool {
	owner := claim.Controller()
	return owner != nil && owner.UID == pod.UID && strings.HasPrefix(claim.Name, pod.Name+"-") && r.terminating(pod) && r.shutsDown(pod)
}
