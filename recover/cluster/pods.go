package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Volumes is how likely a pod's volumes are to hold up its deletion.
type Volumes int

const (
	// DataVolumes may well be busy, or have a server that does not answer.
	DataVolumes Volumes = iota
	// ConfigVolumes are only those that the kubelet fills itself, such as the token that nearly every pod gets.
	ConfigVolumes
	// NoVolumes leaves the kubelet nothing to unmount.
	NoVolumes
)

func volumesOf(pod *corev1.Pod) Volumes {
	holdsData := func(v corev1.Volume) bool {
		return v.Projected == nil && v.Secret == nil && v.ConfigMap == nil && v.DownwardAPI == nil
	}
	switch {
	case len(pod.Spec.Volumes) == 0:
		return NoVolumes
	case slices.ContainsFunc(pod.Spec.Volumes, holdsData):
		return DataVolumes
	}
	return ConfigVolumes
}

// Requested is when the deletion was asked for.
func (d *Deletion) Requested() time.Time { return d.Deadline.Add(-d.Grace) }

func (d *Deletion) readPod(value registry.Value) {
	var pod corev1.Pod
	if value.Into(&pod) != nil {
		return
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Lifecycle != nil && container.Lifecycle.PreStop != nil {
			d.PreStop = append(d.PreStop, container.Name)
		}
	}
	d.Volumes = volumesOf(&pod)
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	d.Exited = len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil })
}

// HasStopped reports whether o is a pod whose kubelet has said that its containers have stopped for good.
func (o *Object) HasStopped() bool {
	pod := o.Pod()
	return pod != nil && !pod.Collected && pod.Finished()
}

// seemsStopped also trusts the containers' own states, because a kubelet before 1.27 does not update the phase of a deleted pod.
// That is no proof: a container that has crashed looks the same until its restart is reported.
func (o *Object) seemsStopped() bool {
	return o.HasStopped() || (o.Deletion != nil && o.Deletion.Exited)
}

// AwaitsConfirmation reports whether o is a pod that seems to have stopped, and whose deletion its kubelet has yet to confirm.
// The kubelet does that with a last DELETE, which cuts the grace period to nothing, once it has unmounted the volumes.
func (o *Object) AwaitsConfirmation() bool {
	return o.seemsStopped() && o.Deletion != nil && o.Deletion.Grace > 0
}

// AwaitsUnmount is [Object.AwaitsConfirmation] for a pod that has a volume.
func (o *Object) AwaitsUnmount() bool {
	return o.AwaitsConfirmation() && o.Deletion.Volumes != NoVolumes
}

// IsMirror reports whether o only mirrors a static pod, which runs whatever becomes of it.
func (o *Object) IsMirror() bool {
	owner := o.Controller()
	return o.Resource == registry.Pods && owner != nil && owner.APIVersion == "v1" && owner.Kind == "Node"
}
