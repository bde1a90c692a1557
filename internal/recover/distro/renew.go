package distro

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// Renewal is how a distribution renews etcd's certificates, other than a CA's.
type Renewal struct {
	// Command is empty if there is no single one.
	Command string
	// How is a sentence or two.
	How string
}

// kubeadmNames are what `kubeadm certs renew` calls the files under its folder of certificates.
var kubeadmNames = map[string]string{
	"etcd/server.crt": "etcd-server", "etcd/peer.crt": "etcd-peer", "etcd/healthcheck-client.crt": "etcd-healthcheck-client",
	"apiserver-etcd-client.crt": "apiserver-etcd-client",
}

// Renew renews the files, which lie on this machine.
func (n Name) Renew(files []string) Renewal {
	switch n {
	case Kubeadm:
		return Renewal{renewWithKubeadm(files), "Run it on each control-plane node. etcd reads the new files at the next connection. " +
			"The node's other certificates tend to expire on the same day: see `kubeadm certs check-expiration`."}
	case K3s, RKE2, K0s:
		return Renewal{shell.Join("systemctl", "restart", n.Server()), string(n) + " renews expired certificates as it starts. Run it on each server."}
	case RKE1:
		return Renewal{"rke cert rotate --service etcd", "Run it where the cluster's cluster.yml is. It restarts etcd."}
	case Kubespray:
		return Renewal{How: "Run kubespray's cluster.yml with force_etcd_cert_refresh=true."}
	case Kops:
		return Renewal{How: "etcd-manager issues new ones when it starts: restart it on each control-plane node."}
	case OpenShift:
		return Renewal{How: "OpenShift's etcd operator renews them. If that cannot run, follow Red Hat's recovery of expired control plane certificates."}
	}
	return Renewal{How: "Renew it with whatever issued it. On a control-plane node, `etcdrescue status` without --endpoints names the command."}
}

func renewWithKubeadm(files []string) string {
	const usual = "/etc/kubernetes/pki"
	var commands []string
	for _, file := range files {
		for suffix, name := range kubeadmNames {
			dir, found := strings.CutSuffix(file, "/"+suffix)
			if !found {
				continue
			}
			words := []string{"kubeadm", "certs", "renew", name}
			if dir, err := filepath.Abs(dir); err == nil && dir != usual {
				words = append(words, "--cert-dir", dir)
			}
			commands = append(commands, shell.Join(words...))
		}
	}
	if len(commands) == 0 {
		return "kubeadm certs renew all"
	}
	return strings.Join(slices.Compact(commands), " && ")
}
