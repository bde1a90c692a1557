package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// kubeletWait is why the kubelet has not confirmed that a pod has stopped.
type kubeletWait struct {
	cause    string
	evidence []string
	fixes    []Fix
}

func (p *pass) whyKubeletWaits(pod *cluster.Object) kubeletWait {
	name := pod.Pod().Node
	state, m := p.NodeState(name), p.Machine(name)
	there := m.Pod(pod)
	wait := kubeletWait{evidence: []string{p.nodeEvidence(name)}}
	if m != nil {
		wait.evidence = append(wait.evidence, reportEvidence(m, describeContainers(there.Running)...)...)
	}
	if !state.MayBeAlive() {
		wait.cause = fmt.Sprintf("its node %s is %s, so no kubelet confirms that it has stopped", name, state)
		wait.fixes = p.fenceFixes(name, pod.Key)
		return wait
	}
	if p.runtimeFault(name) != "" {
		wait.cause = "the container runtime on " + name + " is down, so the kubelet cannot stop it"
		wait.fixes = p.runtimeFixes(name, pod.Key)
		return wait
	}
	var killFails bool
	for _, w := range p.Warnings(pod) {
		if isAboutUnmount(w) || w.Reason == "FailedKillPod" || w.Reason == "FailedPreStopHook" {
			wait.evidence = append(wait.evidence, p.quote(w))
			killFails = killFails || w.Reason == "FailedKillPod"
		}
	}
	wait.fixes = append(p.askForReport(name, pod.Key), p.kubeletLogFix(name, string(pod.UID)))
	switch hooks := strings.Join(pod.Deletion.PreStop, ", "); {
	case len(there.Running) > 0 && !pod.HasStopped():
		p.blameContainers(&wait, m, pod)
	case len(there.Mounts) > 0 && (m.ShowsStopped(pod) || pod.HasStopped()):
		wait.cause = "its containers have stopped, but the kubelet on " + name + " has not unmounted its volumes"
		wait.evidence, wait.fixes = append(wait.evidence, describeMounts(there.Mounts)...), append(wait.fixes, releaseFixes(name, there.Mounts)...)
	case len(p.suspectsOfLastDelete(pod)) > 0:
		p.blameAdmission(&wait, pod)
	case m.Clears(pod):
		wait.cause = "it has stopped and is unmounted, but the kubelet on " + name + " has not confirmed that"
	case slices.ContainsFunc(p.Warnings(pod), isAboutUnmount):
		wait.cause = "the kubelet on " + name + " cannot unmount one of its volumes"
	case pod.HasStopped() || pod.AwaitsConfirmation():
		p.blameWhatIsLeft(&wait, pod)
	case killFails:
		wait.cause = "the container runtime on " + name + " fails to stop it"
	case p.inGrace(pod) && hooks != "":
		wait.cause = "the preStop hook of " + hooks + " may still be running, or a container has yet to exit on SIGTERM"
	case p.inGrace(pod):
		wait.cause = "its containers have been sent SIGTERM, and may be slow or ignoring it"
	case state == cluster.NodeUnknown:
		wait.cause = "the kubelet on " + name + " has not confirmed that it stopped, and whether that node is alive is unknown"
	case hooks != "":
		wait.cause = "the kubelet on " + name + " has not reported its containers stopped, though it should by now have cut short the preStop hook of " + hooks
	default:
		wait.cause = "the kubelet on " + name + " has not reported its containers stopped, though it should by now have killed them"
	}
	return wait
}

// isAboutUnmount is true of an event that a storage driver may record. The kubelet records none.
func isAboutUnmount(w *cluster.Warning) bool {
	return strings.Contains(strings.ToLower(w.Reason+w.Message), "unmount")
}

// blameContainers names what the report shows still running in a pod that is being deleted.
func (p *pass) blameContainers(wait *kubeletWait, m *cluster.Machine, pod *cluster.Object) {
	var causes []string
	running := m.Pod(pod).Running
	for _, container := range running {
		// A start time is only good to a second or two.
		hook := slices.IndexFunc(container.Execs, func(exec node.Process) bool {
			return exec.PID > 1 && m.ClusterTime(exec.Started).After(pod.Deletion.Requested().Add(-2*time.Second))
		})
		switch hasHook := slices.Contains(pod.Deletion.PreStop, container.Name); {
		case m.At().Before(pod.Deletion.Requested()):
			causes = append(causes, container.String()+" ran when the report was taken, which was before the deletion")
		case m.At().After(pod.Deletion.Deadline):
			causes = append(causes, container.String()+" still runs, though the kubelet should by now have killed it")
		case hasHook && hook >= 0:
			exec := container.Execs[hook]
			causes = append(causes, fmt.Sprintf("the preStop hook of %s is still running, as %s", container.Name, exec))
			wait.fixes = append(wait.fixes, changeOnNode("end the preStop hook of "+container.Name,
				"The hook's work is left undone, and the kubelet goes on to send SIGTERM."+whileReportIsNew, m.Name, "kill", "-KILL", "-"+strconv.Itoa(exec.PID)))
		case hasHook:
			causes = append(causes, container.String()+" has yet to exit on SIGTERM, unless its preStop hook is a request or a sleep that has not ended")
		default:
			causes = append(causes, container.String()+" has not exited on SIGTERM")
		}
	}
	wait.cause, wait.fixes = strings.Join(causes, ", and "), append(wait.fixes, killFixes(m.Name, running)...)
}
