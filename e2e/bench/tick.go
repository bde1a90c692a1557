//go:build linux

package main

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// A tick is two seconds of a busy cluster: a fifth of the nodes renew their Leases, and some pods report.
	tick         = 2 * time.Second
	podsPerTick  = 20
	ticksPerBeat = 5
)

// writeTick puts what the cluster writes in tick n, which ends now. The heartbeat of the control plane comes last.
func (db database) writeTick(n int, now time.Time, put func(segment, apiVersion, kind string, o object)) {
	renew := func(namespace, name string) {
		put("leases", "coordination.k8s.io/v1", "Lease", &coordinationv1.Lease{
			ObjectMeta: metadata("Lease", namespace, name, 4),
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(now))},
		})
	}
	for i := n % ticksPerBeat; i < db.pods/podsPerNode; i += ticksPerBeat {
		renew(corev1.NamespaceNodeLease, nodeName(i))
	}
	for i := range podsPerTick {
		i = podsPerNamespace + (n*podsPerTick+i)%(db.pods-podsPerNamespace)
		pod := appAt(i / podsPerApp).pod(i % podsPerApp)
		pod.Spec.NodeName = db.nodeOf(i)
		pod.Status.ContainerStatuses[0].RestartCount = int32(n)
		put("pods", "v1", "Pod", pod)
	}
	renew(metav1.NamespaceSystem, "kube-controller-manager")
}
