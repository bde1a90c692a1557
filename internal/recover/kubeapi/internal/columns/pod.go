package columns

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// podMask is the fields that podRow reads: a small part of a pod, and pods outnumber everything else.
var podMask = func() registry.Mask {
	all := registry.Whole
	status := registry.Mask{1: all, 2: all, 3: all, 4: all, 5: all, 9: all} // name, state, lastState, ready, restartCount, started
	return registry.Mask{
		// name, creationTimestamp, deletionTimestamp
		1: {1: all, 8: all, 9: all},
		// containers.name, nodeName, initContainers.{name,restartPolicy}, readinessGates
		2: {2: {1: all}, 10: all, 20: {1: all, 24: all}, 28: all},
		// phase, conditions.{type,status,reason}, reason, podIP, containerStatuses, initContainerStatuses, nominatedNodeName
		3: {1: all, 2: {1: all, 2: all, 5: all}, 4: all, 6: all, 8: status, 10: status, 11: all},
	}
}()

var sparePods = sync.Pool{New: func() any { return new(corev1.Pod) }}

var podTable = Table{
	Columns: define("Name,Ready,Status,Restarts,Age,+IP,+Node,+Nominated Node,+Readiness Gates"),
	cells: func(o served.Object, now clock) ([]string, error) {
		pod, _ := sparePods.Get().(*corev1.Pod)
		defer sparePods.Put(pod)
		if o.Value.Encoding == registry.Protobuf {
			// The protobuf decoder appends to slices, so their capacity can be reused. The JSON decoder would merge into the old items.
			*pod = corev1.Pod{
				Spec:   corev1.PodSpec{Containers: pod.Spec.Containers[:0], InitContainers: pod.Spec.InitContainers[:0]},
				Status: corev1.PodStatus{Conditions: pod.Status.Conditions[:0], ContainerStatuses: pod.Status.ContainerStatuses[:0]},
			}
		} else {
			*pod = corev1.Pod{}
		}
		if err := o.Value.Project(podMask).Into(pod); err != nil {
			return nil, err
		}
		return podRow(pod, now), nil
	},
}

func podRow(pod *corev1.Pod, now clock) []string {
	p := summarisePod(pod)
	restarted := number(p.restarts.count)
	if p.restarts.count != 0 && !p.restarts.last.IsZero() {
		restarted += " (" + now.since(p.restarts.last) + " ago)"
	}
	gates := none
	if len(pod.Spec.ReadinessGates) > 0 {
		open := 0
		for _, gate := range pod.Spec.ReadinessGates {
			if holds(pod, gate.ConditionType) {
				open++
			}
		}
		gates = ratio(open, len(pod.Spec.ReadinessGates))
	}
	return []string{
		pod.Name, ratio(p.ready, p.total), p.status, restarted, now.age(pod.ObjectMeta),
		cmp.Or(pod.Status.PodIP, none), cmp.Or(pod.Spec.NodeName, none), cmp.Or(pod.Status.NominatedNodeName, none), gates,
	}
}

type podSummary struct {
	status       string
	ready, total int
	restarts     restarts
}

type restarts struct {
	count int32
	last  time.Time
}

func (r *restarts) add(status *corev1.ContainerStatus) {
	r.count += status.RestartCount
	if ended := status.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last) {
		r.last = ended.FinishedAt.Time
	}
}

func summarisePod(pod *corev1.Pod) podSummary {
	p := podSummary{status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), total: len(pod.Spec.Containers)}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonSchedulingGated {
			p.status = condition.Reason
		}
	}
	if sidecarRestarts, done := p.addInitContainers(pod); done || holds(pod, corev1.PodInitialized) {
		p.restarts = sidecarRestarts
		p.addContainers(pod)
	}
	switch finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; {
	case pod.DeletionTimestamp == nil:
	case pod.Status.Reason == "NodeLost":
		p.status = "Unknown"
	case !finished:
		p.status = "Terminating"
	}
	return p
}

// addInitContainers stops at the first init container that holds the pod up.
func (p *podSummary) addInitContainers(pod *corev1.Pod) (sidecarRestarts restarts, done bool) {
	var sidecars []string
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			sidecars = append(sidecars, c.Name)
		}
	}
	p.total += len(sidecars)
	for i := range pod.Status.InitContainerStatuses {
		c := &pod.Status.InitContainerStatuses[i]
		sidecar := slices.Contains(sidecars, c.Name)
		p.restarts.add(c)
		if sidecar {
			sidecarRestarts.add(c)
		}
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecar && c.Started != nil && *c.Started:
			if c.Ready {
				p.ready++
			}
			continue
		case ended != nil:
			p.status = "Init:" + whyEnded(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			p.status = "Init:" + waiting.Reason
		default:
			p.status = "Init:" + ratio(i, len(pod.Spec.InitContainers))
		}
		return sidecarRestarts, false
	}
	return sidecarRestarts, true
}

// addContainers goes backwards, so that the status comes from the first container that has a reason to give.
func (p *podSummary) addContainers(pod *corev1.Pod) {
	running, failure := false, ""
	for i := len(pod.Status.ContainerStatuses) - 1; i >= 0; i-- {
		c := &pod.Status.ContainerStatuses[i]
		p.restarts.add(c)
		switch {
		case c.State.Waiting != nil && c.State.Waiting.Reason != "":
			p.status = c.State.Waiting.Reason
		case c.State.Terminated != nil:
			p.status = whyEnded(c.State.Terminated)
			if c.State.Terminated.ExitCode != 0 {
				failure = p.status
			}
		case c.Ready && c.State.Running != nil:
			running = true
			p.ready++
		}
	}
	switch {
	case p.status != "Completed":
	case running && holds(pod, corev1.PodReady):
		p.status = "Running"
	case failure != "":
		p.status = failure
	case running:
		p.status = "NotReady"
	}
}

func whyEnded(state *corev1.ContainerStateTerminated) string {
	switch {
	case state.Reason != "":
		return state.Reason
	case state.Signal != 0:
		return "Signal:" + number(state.Signal)
	}
	return "ExitCode:" + number(state.ExitCode)
}

func holds(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}
