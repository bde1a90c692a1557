package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var runtimeDown = Check{
	Name:      "runtime-down",
	Subject:   "the Node",
	When:      "Its kubelet says that the container runtime is down or that PLEG is not healthy, or in a node report no runtime answers.",
	Lookalike: "A node that is NotReady for another reason, such as its network plugin.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Nodes), p.checkRuntime) },
}

func (p *pass) checkRuntime(o *cluster.Object) *Finding {
	fault := p.runtimeFault(o.Name)
	if fault == "" {
		return nil
	}
	pods := p.PodsOn(o.Name)
	return &Finding{
		onMachine: true,
		Summary:   fmt.Sprintf("Its container runtime is down, so no pod there can start or stop, while running containers run on. It holds %s.", amount.Count(len(pods), "pod")),
		Evidence:  slices.Concat([]string{fault, p.nodeEvidence(o.Name)}, p.listed("pod", pods)),
		Fixes:     p.runtimeFixes(o.Name, o.Key),
	}
}

// runtimeFault is the evidence that a node's runtime is down, or empty.
func (p *pass) runtimeFault(name string) string {
	if node := p.Find(cluster.NodeRef(name)).Node(); node != nil && node.RuntimeFault != "" && p.NodeState(name).MayBeAlive() {
		return "its kubelet says: " + node.RuntimeFault
	}
	m := p.Machine(name)
	if m == nil || len(m.Runtimes) == 0 {
		return ""
	}
	for _, runtime := range m.Runtimes {
		if runtime.Down == "" {
			return ""
		}
	}
	return fmt.Sprintf("in the node report, %s does not answer: %s", m.Runtimes[0].Socket, m.Runtimes[0].Down)
}

func (p *pass) runtimeFixes(name, key string) []Fix {
	service, risk := p.NodeService(name), "It may stop the containers that run there."
	// The distributions that have a service of their own run containerd inside it.
	if service == "kubelet" {
		switch runtime := p.Find(cluster.NodeRef(name)).Node(); {
		case runtime != nil && strings.HasPrefix(runtime.Runtime, "cri-o"):
			service = "crio"
		case runtime != nil && strings.HasPrefix(runtime.Runtime, "docker"):
			service = "docker"
		default:
			service, risk = "containerd", "Running containers survive the restart. The kubelet then stops the pods that have been deleted meanwhile."
		}
	}
	return append(p.askForReport(name, key),
		lookOnNode("read the runtime's log", "Shows why it has stopped.", name, "journalctl", "-u", service, "-n", "50"),
		changeOnNode("restart the runtime", risk, name, "systemctl", "restart", service))
}
