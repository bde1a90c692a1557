package plan

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// mustWait reports whether the API server would only mark an object that it is asked to delete.
func mustWait(o *cluster.Object) bool {
	return len(o.Finalizers) > 0 || isContainer(o) || hasContainersToStop(o)
}

func hasContainersToStop(o *cluster.Object) bool {
	return o.Pod() != nil && o.Pod().Node != "" && !o.Pod().Finished()
}

// deleteGracefully does what the API server does on `kubectl delete`: it removes the key or, if something must happen first, marks
// the object. Dependents are left to the garbage collector.
func (b *builder) deleteGracefully(ctx context.Context, o *cluster.Object, clock func() time.Time) (Change, error) {
	if !mustWait(o) {
		return b.deletion(o), nil
	}
	b.say("What is marked for deletion goes once its controllers, or its kubelet, have cleaned up.")
	return b.update(ctx, o, partialEdit{name: MarkDeletion, apply: func(value registry.Value) (registry.Value, error) {
		var grace int64
		if hasContainersToStop(o) {
			var pod corev1.Pod
			if err := value.Into(&pod); err != nil {
				return value, err
			}
			// With no grace at all, the next update would remove the pod under its kubelet.
			grace = max(1, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
		}
		edits := registry.MarkDeletion(o.Resource, clock(), grace)
		if now := generation(value); now > 0 {
			edits = append(edits, registry.SetGeneration(now+1))
		}
		return value.Edit(edits...)
	}})
}

// whyStillThere describes an object whose deletion has begun.
func whyStillThere(o *cluster.Object) string {
	switch {
	case o.Deletion == nil:
		return "its deletion has been cancelled"
	case len(o.Finalizers) > 0:
		return "it is being deleted, and waits for " + strings.Join(o.Finalizers, ", ")
	}
	return "it is being deleted"
}
