package diagnose

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Once a pod's containers have stopped, its kubelet unmounts the volumes and then sends a last DELETE. A failure of either leaves
// the same status and no event, so they are told apart by what the pod mounts, and by whether admission sees that DELETE.

// lastDeleteIsDue reports whether a pod's kubelet has, as far as can be seen, nothing left to do but its last DELETE.
func (p *pass) lastDeleteIsDue(pod *cluster.Object) bool {
	name := pod.Pod().Node
	// It sends that only once the API server has taken its word that the containers have stopped.
	if name == "" || !pod.AwaitsConfirmation() || !p.NodeState(name).MayBeAlive() || p.runtimeFault(name) != "" {
		return false
	}
	m := p.Machine(name)
	if m.Clears(pod) {
		return true
	}
	return pod.Deletion.Volumes != cluster.DataVolumes && len(m.Pod(pod).Mounts) == 0 && !slices.ContainsFunc(p.Warnings(pod), isAboutUnmount)
}

// hooksOnLastDelete lists the webhooks and policies that see that request, or may.
func (p *pass) hooksOnLastDelete(pod *cluster.Object) []outage.Interception {
	return slices.DeleteFunc(slices.Clone(p.interceptions(pod)), func(i outage.Interception) bool { return i.Object != pod || !isLastDelete(i.Request) })
}

func isLastDelete(r outage.Request) bool {
	return r.Operation == admissionv1.Delete && r.Object.Pod() != nil && r.Object.Deletion != nil
}

// suspectsOfLastDelete is empty while anything else may hold the pod, or the request may be only a moment away.
func (p *pass) suspectsOfLastDelete(pod *cluster.Object) []outage.Interception {
	if p.inGrace(pod) || !p.lastDeleteIsDue(pod) {
		return nil
	}
	return p.hooksOnLastDelete(pod)
}

func nameHooks(hooks []outage.Interception) string {
	name := "the " + hooks[0].Hook.String()
	if others := len(hooks) - 1; others > 0 {
		name += " or one of " + amount.Count(others, "other")
	}
	return name
}

// blameAdmission offers to change a hook only if it is the one suspect.
func (p *pass) blameAdmission(wait *kubeletWait, pod *cluster.Object) {
	suspects := p.suspectsOfLastDelete(pod)
	name := pod.Pod().Node
	state := "its containers have stopped, and " + describeVolumes(pod)
	if p.Machine(name).Clears(pod) {
		state = "it has stopped and is unmounted"
	}
	wait.cause = fmt.Sprintf("%s most likely refuses the last DELETE, which the kubelet on %s sends: %s", nameHooks(suspects), name, state)
	steps := []Fix{p.tryLastDeleteFix(pod)}
	if len(suspects) == 1 {
		steps = append(steps, p.exemptFix(suspects[0]))
	}
	for i := range steps {
		steps[i].leads = true
	}
	wait.fixes = append(steps, wait.fixes...)
}

// blameWhatIsLeft is for a pod that has stopped, where nothing shows which of the kubelet's two steps fails.
func (p *pass) blameWhatIsLeft(wait *kubeletWait, pod *cluster.Object) {
	kubelet := "the kubelet on " + pod.Pod().Node
	switch hooks := p.hooksOnLastDelete(pod); {
	case pod.Deletion.Volumes != cluster.DataVolumes:
		wait.cause = fmt.Sprintf("its containers have stopped, and %s, but %s has not confirmed that", describeVolumes(pod), kubelet)
	case len(hooks) > 0:
		wait.cause = fmt.Sprintf("its containers have stopped, so either %s cannot unmount a busy volume, or %s refuses its last DELETE; neither leaves an event",
			kubelet, nameHooks(hooks))
		wait.fixes = append(wait.fixes, p.tryLastDeleteFix(pod))
	default:
		wait.cause = "its containers have stopped, so " + kubelet + " most likely cannot unmount a busy volume, for which it records no event"
	}
}

func describeVolumes(pod *cluster.Object) string {
	if pod.Deletion.Volumes == cluster.NoVolumes {
		return "it has no volume"
	}
	return "it has no volume but for tokens and configuration"
}

// tryLastDeleteFix asks as the kubelet does, as a hook may go by who asks or by the grace period. With any longer period, the API
// server answers for a terminating pod without calling the validating hooks.
func (p *pass) tryLastDeleteFix(pod *cluster.Object) Fix {
	return harmlessFix(ViaAPI, "try the kubelet's request", "A dry run changes nothing. If the request is refused, the error says why.",
		p.kubectlOn("delete", pod.Key, "--dry-run=server", "--grace-period=0", "--force", "--as=system:node:"+pod.Pod().Node, "--as-group=system:nodes"))
}
