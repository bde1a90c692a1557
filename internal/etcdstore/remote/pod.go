package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

const (
	// mountRoot is where a pod has the node's folders.
	mountRoot = "/host"
	ownLabel  = "app.kubernetes.io/name"
	// startLimit leaves time to pull an image.
	startLimit = 3 * time.Minute
)

// newPod has read-only mounts, no token, and of root's rights only that to read other users' files.
func newPod(node, image string, folders []string, command ...string) *corev1.Pod {
	container := corev1.Container{Name: "helper", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command, SecurityContext: &corev1.SecurityContext{
		RunAsUser: new(int64(0)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"DAC_OVERRIDE"}},
		// Where SELinux is enforced, no other type may read the node's files.
		SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
	}}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{ownLabel: strings.TrimSuffix(registry.HelperPrefix, "-")}},
		Spec: corev1.PodSpec{
			NodeName: node, HostNetwork: true, RestartPolicy: corev1.RestartPolicyNever, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(1)),
		},
	}
	for i, folder := range folders {
		name := fmt.Sprint("folder-", i)
		// With no type, the runtime would create a folder that is missing.
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder, Type: new(corev1.HostPathDirectory)}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: strings.TrimSuffix(mountRoot+folder, "/"), ReadOnly: true})
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

// startPod creates a pod under a new name, and waits until its container has started. The mutex must be held.
func (c *Cluster) startPod(ctx context.Context, a *access, spec *corev1.Pod) (*corev1.Pod, error) {
	pod := spec.DeepCopy()
	pod.Name = registry.HelperPrefix + strings.ToLower(rand.Text()[:8])
	var folders []string
	for _, volume := range pod.Spec.Volumes {
		folders = append(folders, volume.HostPath.Path)
	}
	c.options.Say(fmt.Sprintf("Context %s: starting the pod %s/%s on the node %s, from the image %s, to read %s.",
		a.context, c.options.Namespace, pod.Name, pod.Spec.NodeName, pod.Spec.Containers[0].Image, strings.Join(folders, " and ")))
	// An interrupt must not leave it unknown whether there is a pod.
	_, err := a.CoreV1().Pods(c.options.Namespace).Create(context.WithoutCancel(ctx), pod, metav1.CreateOptions{})
	if _, answered := errors.AsType[*apierrors.StatusError](err); answered && !apierrors.IsTimeout(err) {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	c.created = append(c.created, pod.Name)
	if err != nil {
		return nil, a.explainRequest(err)
	}
	started, err := c.awaitStart(ctx, a, pod.Name)
	if err != nil && ctx.Err() == nil {
		_ = c.removePod(ctx, pod.Name) // Close tries again
	}
	return started, err
}

func (c *Cluster) awaitStart(ctx context.Context, a *access, name string) (*corev1.Pod, error) {
	const interval = 150 * time.Millisecond
	state := "the kubelet has not taken it up"
	for began := time.Now(); time.Since(began) < startLimit; {
		if !pause.For(ctx, interval) {
			return nil, ctx.Err()
		}
		pod, err := a.CoreV1().Pods(c.options.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w: something deleted it as it started", ErrRefused)
		} else if err != nil {
			state = err.Error()
			continue
		}
		if started, err := hasStarted(pod); started || err != nil {
			return pod, err
		}
		if warning := c.lastWarning(ctx, a, pod); strings.Contains(warning, "hostPath type check failed") {
			return nil, fmt.Errorf("%w on the node %s: %s", fs.ErrNotExist, pod.Spec.NodeName, warning)
		} else if strings.Contains(warning, "sandbox") {
			return nil, fmt.Errorf("%w: %s", ErrNotReady, warning)
		} else if warning != "" {
			state = warning
		}
	}
	return nil, fmt.Errorf("%w: the pod has not started within %s: %s", ErrNotReady, startLimit, state)
}

var imageFaults = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"}

func hasStarted(pod *corev1.Pod) (bool, error) {
	for _, status := range pod.Status.ContainerStatuses {
		switch state := status.State; {
		case status.Name != "helper":
		case state.Waiting != nil && slices.Contains(imageFaults, state.Waiting.Reason):
			return false, fmt.Errorf("%w: %s cannot be pulled: %s", ErrImage, pod.Spec.Containers[0].Image, state.Waiting.Message)
		case state.Waiting != nil && strings.HasSuffix(state.Waiting.Reason, "Error"):
			return false, fmt.Errorf("%w: %s: %s", ErrNotReady, state.Waiting.Reason, state.Waiting.Message)
		case state.Terminated != nil && slices.Contains([]string{"StartError", "ContainerCannotRun"}, state.Terminated.Reason):
			return false, fmt.Errorf("%w: %s does not start: %s", ErrImage, pod.Spec.Containers[0].Image, state.Terminated.Message)
		case state.Waiting == nil:
			return true, nil
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return false, fmt.Errorf("%w: its kubelet says: %s", ErrNotReady, pod.Status.Message)
	}
	return false, nil
}

// lastWarning is empty for a user who may not list Events. Only those tell of a folder that is missing.
func (c *Cluster) lastWarning(ctx context.Context, a *access, pod *corev1.Pod) string {
	events, err := a.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + pod.Name, ResourceVersion: "0"})
	if err != nil {
		return ""
	}
	for _, event := range slices.Backward(events.Items) {
		if strings.HasPrefix(event.Reason, "Failed") {
			return event.Message
		}
	}
	return ""
}

// removePod waits for nothing: the kubelet stops a pod whose record has gone. It tries until ctx ends.
func (c *Cluster) removePod(ctx context.Context, name string) error {
	a, err := c.load()
	if err != nil {
		return err
	}
	for {
		err := a.CoreV1().Pods(c.options.Namespace).Delete(ctx, name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		if err == nil || apierrors.IsNotFound(err) {
			return nil
		} else if !pause.For(ctx, time.Second) {
			return err
		}
	}
}

// sweep removes the records of pods that earlier runs left, and that have ended by themselves since. It is done as far as it can be.
func (c *Cluster) sweep(ctx context.Context, a *access) {
	pods := a.CoreV1().Pods(c.options.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: ownLabel + "=" + strings.TrimSuffix(registry.HelperPrefix, "-")})
	if err != nil {
		return
	}
	for _, pod := range list.Items {
		// A pod that has only just ended may be one whose output another run is about to read.
		if hasEnded(&pod) && strings.HasPrefix(pod.Name, registry.HelperPrefix) && time.Since(pod.CreationTimestamp.Time) > abandonedAfter {
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		}
	}
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
