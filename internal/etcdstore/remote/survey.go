package remote

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/internal/pause"
)

// Survey runs this tool's own image on any node, with the node's processes and all its files in view. It gives what that printed.
func (c *Cluster) Survey(ctx context.Context, node, image string, args ...string) (output []byte, exitCode int, _ error) {
	a, err := c.load()
	if err == nil {
		_, err = a.readyNode(ctx, node)
	}
	if err == nil {
		err = a.checkPermissions(ctx, c.options.Namespace, permission{"get", "pods/log"})
	}
	if err != nil {
		return nil, 0, err
	}
	c.sweep(ctx, a)
	c.mutex.Lock()
	pod, err := c.startPod(ctx, a, surveyPod(node, image, args))
	c.mutex.Unlock()
	pods := a.CoreV1().Pods(c.options.Namespace)
	for err == nil && !hasEnded(pod) && pod.Status.ContainerStatuses[0].State.Terminated == nil {
		if !pause.For(ctx, 150*time.Millisecond) {
			return nil, 0, ctx.Err()
		}
		pod, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, 0, err
	}
	ended := pod.Status.ContainerStatuses[0].State.Terminated
	if ended == nil {
		return nil, 0, fmt.Errorf("the pod on %s has failed: %s", node, pod.Status.Message)
	}
	output, err = pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: "helper"}).DoRaw(ctx)
	return output, int(ended.ExitCode), a.explainRequest(err)
}

func surveyPod(node, image string, args []string) *corev1.Pod {
	pod := newPod(node, image, []string{"/"})
	pod.Spec.HostPID, pod.Spec.ActiveDeadlineSeconds = true, new(int64(startLimit/time.Second))
	container := &pod.Spec.Containers[0]
	container.Command = append([]string{"etcdrescue", "--host-root", mountRoot}, args...)
	// It looks at other processes' open files and mounts.
	container.SecurityContext.Capabilities.Add = append(container.SecurityContext.Capabilities.Add, "SYS_PTRACE")
	container.SecurityContext.AppArmorProfile = &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	// Without this, its copy of each mount would keep a volume busy.
	container.VolumeMounts[0].MountPropagation = new(corev1.MountPropagationHostToContainer)
	return pod
}
