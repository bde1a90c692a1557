package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

func (p *pass) podLife(o *cluster.Object, pod *corev1.Pod) []string {
	phase := "phase " + string(cmp.Or(pod.Status.Phase, corev1.PodPending))
	switch node := pod.Spec.NodeName; {
	case node == "":
		phase += ", not scheduled"
	case pod.Status.Phase == corev1.PodUnknown:
		phase += " on " + node + ": its state could not be had from the node"
	case o.Pod().Collected:
		phase += " on " + node + ", but its kubelet has not said that it stopped, so it may still run"
	case !p.NodeState(node).MayBeAlive():
		phase += fmt.Sprintf(" on %s, which is %s, so this is only what it last reported", node, p.NodeState(node))
	case o.Deletion != nil && !o.HasStopped():
		phase += " on " + node + "; the kubelet does not update these states until every container has stopped"
	default:
		phase += " on " + node
	}
	lines := slices.Concat([]string{phase},
		p.containerLines("init container", pod.Spec.InitContainers, pod.Status.InitContainerStatuses),
		p.containerLines("container", pod.Spec.Containers, pod.Status.ContainerStatuses), p.startFailures(o))
	for _, w := range p.Warnings(o) {
		if w.Reason == "Unhealthy" || w.Reason == "ProbeWarning" {
			lines = append(lines, "failing probe: "+p.quote(w))
		}
	}
	switch d := o.Deletion; {
	case d == nil:
	case p.inGrace(o):
		lines = append(lines, fmt.Sprintf("its grace period of %s ends at %s, in %s", d.Grace, d.Deadline.Format(time.RFC3339), d.Deadline.Sub(p.Clock.Now).Round(time.Second)))
	default:
		lines = append(lines, fmt.Sprintf("its grace period of %s ended at %s, %s ago", d.Grace, d.Deadline.Format(time.RFC3339), p.since(d.Deadline)))
	}
	return lines
}

// startFailures quotes the events in which a pod that has not started fails to get a volume.
func (p *pass) startFailures(o *cluster.Object) (lines []string) {
	if pod := o.Pod(); pod == nil || cmp.Or(pod.Phase, corev1.PodPending) != corev1.PodPending {
		return nil
	}
	for _, w := range p.Warnings(o) {
		if w.Reason == "FailedAttachVolume" || w.Reason == "FailedMount" || w.Reason == "FailedMapVolume" {
			lines = append(lines, p.quote(w))
		}
	}
	return lines
}

func (p *pass) containerLines(label string, containers []corev1.Container, statuses []corev1.ContainerStatus) (lines []string) {
	for _, container := range containers {
		state := "no status reported"
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container.Name }); i >= 0 {
			state = p.containerState(statuses[i])
		}
		lines = append(lines, fmt.Sprintf("%s %s: %s", label, container.Name, state))
	}
	return lines
}

func (p *pass) containerState(status corev1.ContainerStatus) string {
	exit := func(t *corev1.ContainerStateTerminated) string {
		return fmt.Sprintf("code %d (%s)", t.ExitCode, cmp.Or(t.Reason, "no reason given"))
	}
	var state string
	switch s := status.State; {
	case s.Terminated != nil:
		state = "exited with " + exit(s.Terminated)
	case s.Waiting != nil:
		state = "waiting (" + strings.TrimSuffix(s.Waiting.Reason+": "+s.Waiting.Message, ": ") + ")"
	case s.Running != nil && status.Ready:
		state = "running and ready"
	case s.Running != nil:
		state = "running, not ready"
	default:
		state = "in an unknown state"
	}
	state += ", " + amount.Count(int(status.RestartCount), "restart")
	if last := status.LastTerminationState.Terminated; last != nil {
		state += ", last exited with " + exit(last)
	}
	return state
}

func (p *pass) podTraffic(pod *cluster.Object) []string {
	services := map[string]cluster.Endpoint{}
	var hidden bool
	for _, o := range p.InNamespace(pod.Namespace) {
		hidden = hidden || (o.Opaque() && (o.Resource == registry.EndpointSlices || o.Resource == registry.Endpoints))
		if backends := o.Backends(); backends != nil {
			for _, e := range backends.Endpoints {
				if known := services[backends.Service]; e.Pod == pod.Name {
					services[backends.Service] = cluster.Endpoint{Ready: known.Ready || e.Ready, Serving: known.Serving || e.Serving}
				}
			}
		}
	}
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(services)) {
		switch e := services[name]; {
		case e.Ready:
			lines = append(lines, "the Service "+name+" still sends it traffic: its endpoint is ready")
		case e.Serving:
			lines = append(lines, "the Service "+name+" sends it traffic only while it has no ready endpoint")
		default:
			lines = append(lines, "the Service "+name+" lists it as not ready, and sends it no traffic")
		}
	}
	switch {
	case hidden:
		return append(lines, "some endpoints in its namespace cannot be read, and may send it traffic")
	case len(lines) == 0:
		return []string{"no Service's endpoints list it, so none sends it traffic"}
	}
	return lines
}

func (p *pass) podHoldLines(o *cluster.Object, pod *corev1.Pod) (lines []string) {
	node := o.Pod().Node
	switch {
	case o.Deletion == nil:
		grace := time.Duration(*cmp.Or(pod.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))) * time.Second
		lines = []string{fmt.Sprintf("nothing, as it is not being deleted; its grace period would be %s", grace)}
		if node != "" {
			lines = append(lines, p.nodeEvidence(node))
		}
		return lines
	case node != "" && awaitsKubelet(o):
		g := p.whyKubeletWaits(o)
		lines = append([]string{g.cause}, g.evidence...)
	}
	if len(o.Finalizers) > 0 {
		lines = append(lines, "the finalizer "+strings.Join(o.Finalizers, " and ")+", which even a forced delete does not remove")
	}
	return lines
}

func (p *pass) podVolumes(pod *cluster.Object) (lines []string) {
	for _, name := range pod.Pod().Claims {
		if claim := p.Find(cluster.ClaimRef(pod.Namespace, name)); claim != nil {
			lines = append(lines, p.claimLines(claim)...)
		} else {
			lines = append(lines, "the claim "+name+" does not exist")
		}
	}
	return lines
}

func (p *pass) claimLines(claim *cluster.Object) []string {
	line := fmt.Sprintf("claim %s (%s)", p.Name(claim.Key), p.state(claim))
	if c := claim.Claim(); c != nil {
		line += fmt.Sprintf(", access modes %v", c.AccessModes)
	}
	if pv := p.VolumeOf(claim); pv != nil {
		return append([]string{line}, p.volumeLines(pv)...)
	}
	return []string{line + ", bound to no volume"}
}

func (p *pass) volumeLines(pv *cluster.Object) []string {
	line := fmt.Sprintf("volume %s (%s)", p.Name(pv.Key), p.state(pv))
	if v := pv.Volume(); v != nil {
		line += fmt.Sprintf(", access modes %v", v.AccessModes)
		if v.Reclaimable() {
			line += "; its data is destroyed when its claim goes"
		}
	}
	lines := []string{line}
	for _, o := range p.AttachmentsOf(pv.Name) {
		a := o.Attachment()
		lines = append(lines, fmt.Sprintf("attachment %s to %s, which is %s; attached: %t", p.Name(o.Key), a.Node, p.NodeState(a.Node), a.Attached))
	}
	return lines
}
