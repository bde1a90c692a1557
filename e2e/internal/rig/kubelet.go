package rig

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HoldAnnotation with any value keeps PlayKubelet from finishing the deletion of a pod or a
// VolumeAttachment. Removing it is the rig's way of repairing the node.
const HoldAnnotation = "example.com/hold-deletion"

const (
	kubeletInterval   = 500 * time.Millisecond
	attacherFinalizer = "external-attacher/disk-csi-example"
)

// PlayKubelet keeps pods and volumes moving from now on. A pod without a node is bound to a live one.
// On live nodes pods become Running and Ready, or Succeeded if a Job owns them, without waiting for
// their volumes, and terminating pods go away. VolumeAttachments attach and detach when asked.
func (c *Cluster) PlayKubelet() {
	c.nodes.kubelet.Do(func() { c.nodes.repeat(kubeletInterval, c.nodes.sync) })
}

func (f *nodeFleet) sync(ctx context.Context) error {
	pods, err := f.kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == "" {
			errs = append(errs, f.schedule(ctx, &pod))
			continue
		}
		errs = append(errs, f.ifLive(pod.Spec.NodeName, func(nodeState) error { return f.syncPod(ctx, &pod) }))
	}
	errs = append(errs, f.syncAttachments(ctx))
	for _, name := range f.live() {
		errs = append(errs, f.ifLive(name, func(nodeState) error { return f.reportMounts(ctx, name) }))
	}
	return errors.Join(errs...)
}

// schedule takes the first live node. Of all constraints it knows only a DaemonSet's.
func (f *nodeFleet) schedule(ctx context.Context, pod *corev1.Pod) error {
	nodes := f.live()
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, field := range required.NodeSelectorTerms[0].MatchFields {
				nodes = field.Values
			}
		}
	}
	if len(nodes) == 0 || pod.DeletionTimestamp != nil {
		return nil
	}
	return f.kube.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: nodes[0]},
	}, metav1.CreateOptions{})
}

func (f *nodeFleet) syncPod(ctx context.Context, pod *corev1.Pod) error {
	owner := metav1.GetControllerOf(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		return f.finishPod(ctx, pod)
	case finished(pod):
		return nil
	case owner != nil && owner.Kind == "Job":
		return f.reportPhase(ctx, pod, corev1.PodSucceeded)
	case podReady(pod):
		return nil
	default:
		return f.reportPhase(ctx, pod, corev1.PodRunning)
	}
}

func (f *nodeFleet) finishPod(ctx context.Context, pod *corev1.Pod) error {
	if metav1.HasAnnotation(pod.ObjectMeta, HoldAnnotation) {
		return nil
	}
	if !finished(pod) {
		if err := f.reportPhase(ctx, pod, corev1.PodSucceeded); err != nil {
			return err
		}
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 {
		return nil // only finalizers hold it
	}
	return f.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
}

// reportPhase posts the status of a pod that is Running or has Succeeded.
func (f *nodeFleet) reportPhase(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase) error {
	now, running := metav1.Now(), phase == corev1.PodRunning
	completed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}}
	ready, state := corev1.ConditionFalse, completed
	if running {
		ready, state = corev1.ConditionTrue, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	}
	statuses := func(containers []corev1.Container, state corev1.ContainerState) []corev1.ContainerStatus {
		var list []corev1.ContainerStatus
		for _, container := range containers {
			list = append(list, corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: running, State: state})
		}
		return list
	}
	status := &pod.Status
	status.Phase = phase
	status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: now}}
	status.InitContainerStatuses = statuses(pod.Spec.InitContainers, completed)
	status.ContainerStatuses = statuses(pod.Spec.Containers, state)
	if status.StartTime == nil {
		status.StartTime = &now
	}
	if status.PodIP == "" {
		// Endpoints refuse loopback, so this is a documentation address. The control plane dials
		// Services by their cluster IP, never by their endpoints.
		status.PodIP = fmt.Sprintf("192.0.2.%d", 1+crc32.ChecksumIEEE([]byte(pod.UID))%254)
	}
	_, err := f.kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

func (f *nodeFleet) syncAttachments(ctx context.Context) error {
	attachments, err := f.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, attachment := range attachments.Items {
		errs = append(errs, f.syncAttachment(ctx, &attachment))
	}
	return errors.Join(errs...)
}

// syncAttachment plays the CSI attacher, which talks to the storage and so needs no live node.
func (f *nodeFleet) syncAttachment(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	client := f.kube.StorageV1().VolumeAttachments()
	finalizer := slices.Index(attachment.Finalizers, attacherFinalizer)
	if attachment.DeletionTimestamp != nil {
		if finalizer < 0 || metav1.HasAnnotation(attachment.ObjectMeta, HoldAnnotation) {
			return nil
		}
		attachment.Finalizers = slices.Delete(attachment.Finalizers, finalizer, finalizer+1)
		_, err := client.Update(ctx, attachment, metav1.UpdateOptions{})
		return err
	}
	if attachment.Status.Attached {
		return nil
	}
	var err error
	if finalizer < 0 {
		attachment.Finalizers = append(attachment.Finalizers, attacherFinalizer)
		if attachment, err = client.Update(ctx, attachment, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	attachment.Status.Attached = true
	_, err = client.UpdateStatus(ctx, attachment, metav1.UpdateOptions{})
	return err
}

// reportMounts lists the CSI volumes of a node's pods as in use, which holds back their detachment.
func (f *nodeFleet) reportMounts(ctx context.Context, name string) error {
	core := f.kube.CoreV1()
	node, err := core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err != nil {
		return err
	}
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var inUse []corev1.UniqueVolumeName
	for _, volume := range volumes.Items {
		csi, claim := volume.Spec.CSI, volume.Spec.ClaimRef
		if csi != nil && claim != nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return mounts(&pod, claim) }) {
			inUse = append(inUse, uniqueVolumeName(csi))
		}
	}
	if slices.Equal(inUse, node.Status.VolumesInUse) {
		return nil
	}
	node.Status.VolumesInUse = inUse
	_, err = core.Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}

func mounts(pod *corev1.Pod, claim *corev1.ObjectReference) bool {
	return pod.Namespace == claim.Namespace && !finished(pod) && slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim.Name
	})
}

func uniqueVolumeName(csi *corev1.CSIPersistentVolumeSource) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + csi.Driver + "^" + csi.VolumeHandle)
}
