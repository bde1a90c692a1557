// Package distro knows how each distribution of Kubernetes runs its control plane, so that advice names commands which exist there.
package distro

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// Name is a distribution as package discover names it. The zero Name is one that is not known, and is taken to run static pods.
type Name string

// The distributions whose commands differ.
const (
	Kubeadm   Name = "kubeadm"
	Kubespray Name = "kubespray"
	Kops      Name = "kops"
	OpenShift Name = "OpenShift"
	RKE1      Name = "RKE1"
	RKE2      Name = "RKE2"
	K3s       Name = "k3s"
	K0s       Name = "k0s"
)

// bundles run the kubelet inside a service of their own. pattern also matches the service of an agent.
var bundles = map[Name]struct{ pattern, server string }{K3s: {"k3s*", "k3s"}, RKE2: {"rke2-*", "rke2-server"}, K0s: {"k0s*", "k0scontroller"}}

// Of prefers what was discovered on this node to the pattern of services that the cluster's Nodes suggest. Either may be empty.
func Of(discovered, servicePattern string) Name {
	for name, bundle := range bundles {
		if discovered == "" && bundle.pattern == servicePattern {
			return name
		}
	}
	return Name(discovered)
}

// Server is the systemd unit of a control-plane node, or "" for a distribution that has none of its own.
func (n Name) Server() string { return bundles[n].server }

// InOneService reports whether the whole control plane starts and stops with [Name.Server]. RKE2's is made of static pods, which outlive its service.
func (n Name) InOneService() bool { return n == K3s || n == K0s }

// onContainer runs crictl on a component's newest container. RKE2 puts neither crictl on the PATH, nor its socket in the usual place.
func (n Name) onContainer(verb, component string) string {
	crictl := "crictl"
	if n == RKE2 {
		crictl = "/var/lib/rancher/rke2/bin/crictl -r unix:///run/k3s/containerd/containerd.sock"
	}
	return fmt.Sprintf(`%[1]s %[2]s "$(%[1]s ps --all --quiet --latest --name '^%[3]s$')"`, crictl, verb, component)
}

// Log shows the end of a component's log.
func (n Name) Log(component string) string {
	switch {
	case n.InOneService(), n == RKE2 && component == "kine":
		return shell.Join("journalctl", "-u", bundles[n].pattern, "-n", "100")
	case component == "kine":
		return shell.Join("journalctl", "-u", "k3s*", "-u", "rke2-*", "-u", "k0s*", "-u", "kine*", "-n", "100")
	case n == Kubespray && component == "etcd":
		return shell.Join("journalctl", "-u", "etcd", "-n", "100")
	case n == RKE1:
		return shell.Join("docker", "logs", "--tail", "50", component)
	}
	return n.onContainer("logs --tail 50", component)
}

// Restart restarts a component. For a static pod it stops the container, which the kubelet then starts again.
func (n Name) Restart(component string) string {
	switch {
	case n.InOneService():
		return shell.Join("systemctl", "restart", bundles[n].pattern)
	case n == RKE1:
		return shell.Join("docker", "restart", component)
	}
	return n.onContainer("stop", component)
}

// KineSettings says where and under which names kine's variables are set. Each is given as NAME=VALUE, without "KINE_".
func (n Name) KineSettings(settings ...string) string {
	withPrefix := func(prefix string) string { return prefix + strings.Join(settings, " and "+prefix) }
	switch n {
	case K0s:
		return withPrefix("KINE_KINE_") + " in the environment of " + n.Server() + " (k0s takes one KINE_ off)"
	case K3s, RKE2:
		return withPrefix("KINE_") + " in the environment of " + n.Server()
	}
	return withPrefix("KINE_") + " in the environment of kine's service (on k0s, with a second KINE_ before each)"
}
