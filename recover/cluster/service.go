package cluster

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// bundles are the distributions that run the kubelet inside a service of their own, by the mark in its version.
// Each has one service for servers and another for agents, and systemctl and journalctl take a pattern.
var bundles = []struct{ mark, service string }{{"+k3s", "k3s*"}, {"+rke2", "rke2-*"}, {"+k0s", "k0s*"}}

func bundleService(o *Object) string {
	for _, bundle := range bundles {
		if o.Node() != nil && strings.Contains(o.Node().KubeletVersion, bundle.mark) {
			return bundle.service
		}
	}
	return ""
}

// BundleService is the systemd unit pattern of a distribution that runs the whole control plane. It is empty for any other.
func (x *Index) BundleService() string {
	for _, o := range x.All(registry.Nodes) {
		if service := bundleService(o); service != "" {
			return service
		}
	}
	return ""
}

// NodeService is the systemd unit that runs a node's kubelet. A node that is gone is assumed to run the same distribution as the others.
func (x *Index) NodeService(name string) string {
	o := x.Find(NodeRef(name))
	service := bundleService(o)
	if o == nil {
		service = x.BundleService()
	}
	if service == "" {
		return "kubelet"
	}
	return service
}
