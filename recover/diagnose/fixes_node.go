package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// lookOnNode is a fix that runs a command on a node, and changes nothing.
func lookOnNode(action, shows, name string, words ...string) Fix {
	return harmlessFix(ViaNode, action+" on "+name, shows, node.Run(name, words...))
}

// changeOnNode is a remedy that runs a command on a node.
func changeOnNode(action, risk, name string, words ...string) Fix {
	return remedy(ViaNode, action+" on "+name, risk, node.Run(name, words...))
}

// reportFix takes a node report, and explains a key again with it.
func (p *pass) reportFix(name, key string) Fix {
	return harmlessFix(ViaNode, "compare "+name+" with etcd", "Shows which containers and hooks still run there, and which process holds a mount. It needs root, and this tool on the node.",
		node.Feed(name, p.explainCommand(key)))
}

// askForReport is reportFix, unless there already is a report.
func (p *pass) askForReport(name, key string) []Fix {
	if p.Machine(name) != nil {
		return nil
	}
	return []Fix{p.reportFix(name, key)}
}

func reportEvidence(m *cluster.Machine, lines ...string) []string {
	return append([]string{fmt.Sprintf("the node report of %s was taken at %s", m.Name, m.At().Format(time.RFC3339))}, lines...)
}

func describeContainers(containers []node.Container) (lines []string) {
	for _, container := range containers {
		lines = append(lines, container.Describe()...)
	}
	return lines
}

func describeMounts(mounts []node.Mount) (lines []string) {
	for _, mount := range mounts {
		lines = append(lines, mount.Describe()...)
	}
	return lines
}

// A PID may be given to another process once its own has ended.
const whileReportIsNew = " Do it only while the report is new, as PIDs are reused."

// killFixes end containers without the runtime, which may be dead or already waiting for them.
func killFixes(name string, containers []node.Container) (fixes []Fix) {
	for _, container := range containers {
		if container.PID > 1 {
			fixes = append(fixes, changeOnNode("kill "+container.String(), "Ends it at once: what it has not yet written is lost."+whileReportIsNew,
				name, "kill", "-KILL", strconv.Itoa(container.PID)))
		}
	}
	return fixes
}

// releaseFixes end whatever keeps the mounts. They never unmount by force or lazily, as the disk would then be detached while in use.
func releaseFixes(name string, mounts []node.Mount) (fixes []Fix) {
	const retries = " The kubelet then unmounts the volume by itself, at its next attempt."
	for _, mount := range mounts {
		for _, holder := range mount.Holders {
			fixes = append(fixes, lookOnNode("look at "+holder.String(), "Shows what it is, and whose.", name, "ps", "-f", "-p", strconv.Itoa(holder.PID)))
			if holder.PID > 1 {
				fixes = append(fixes, changeOnNode("stop "+holder.String(), "Sends it SIGTERM, so its work ends."+whileReportIsNew+retries,
					name, "kill", strconv.Itoa(holder.PID)))
			}
		}
		if len(mount.Submounts) > 0 {
			fixes = append(fixes, changeOnNode("unmount what is inside the volume", "Whatever mounted it there loses it. It fails if that is in use."+retries,
				name, append([]string{"umount"}, mount.Submounts...)...))
		}
	}
	return fixes
}

func (p *pass) kubeletLogFix(name, about string) Fix {
	return lookOnNode("read the kubelet's log", "Shows why the kubelet has not finished.", name, "journalctl", "-u", p.NodeService(name), "-n", "50", "--grep", about)
}

// fenceFixes are the steps for a node that does not answer, in order of safety. key is what is being explained.
func (p *pass) fenceFixes(name, key string) []Fix {
	service := p.NodeService(name)
	fixes := append([]Fix{lookOnNode("check the kubelet", "If the machine is up, healing its kubelet or its network lets everything finish cleanly.",
		name, "systemctl", "status", service)}, p.askForReport(name, key)...)
	if m := p.Machine(name); m != nil {
		// The machine is up, so it is not to be treated as off.
		if m.Kubelet == nil {
			fixes = append(fixes, changeOnNode("start the kubelet", "It then stops the pods that have been deleted meanwhile.", name, "systemctl", "restart", service))
		}
		return fixes
	}
	state, o := p.NodeState(name), p.Find(cluster.NodeRef(name))
	if state == cluster.NodeUnreachable {
		fixes = append(fixes, remedy(ViaAPI, "mark "+name+" as out of service", "Power the machine off first. Kubernetes 1.26 and later then delete its pods and detach its volumes.",
			p.kubectl("taint", "nodes", name, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")).requesting(forecast.Taint, o))
	}
	if state != cluster.NodeGone {
		fixes = append(fixes, p.kubectlDelete("Power the machine off first. Its pods are deleted about a minute later.", o.Key))
	}
	return fixes
}

// fencedFlags gives --fenced, and a warning to power the machine off first, if the node does not answer and is not yet known to be off.
func (p *pass) fencedFlags(name string) (flags []string, warning string) {
	if state := p.NodeState(name); name == "" || state.MayBeAlive() || state == cluster.NodeFenced {
		return nil, ""
	}
	return []string{"--fenced", name}, "Only once " + name + " is powered off. "
}

// upEvidence says what a report shows of a node that does not answer.
func (p *pass) upEvidence(name string) []string {
	m := p.Machine(name)
	if m == nil {
		return nil
	}
	kubelet := "no kubelet runs on it"
	if m.Kubelet != nil {
		kubelet = "its kubelet runs as " + m.Kubelet.String() + ", so look at its log and at the network"
	}
	running := slices.DeleteFunc(slices.Clone(m.Pods), func(pod node.Pod) bool { return len(pod.Running) == 0 })
	return reportEvidence(m, fmt.Sprintf("the machine is up, and runs %s; %s", amount.Count(len(running), "pod"), kubelet))
}

// serviceLog is a fix that shows a component's log or, where the component is built into a service such as k3s, that service's.
func (p *pass) serviceLog(component, where string) Fix {
	command := p.distribution().Log(component)
	return harmlessFix(ViaNode, "read the log of "+component, "Run it on "+where+". It shows what "+component+" last did, and why it failed.", command)
}
