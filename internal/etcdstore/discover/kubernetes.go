package discover

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"
)

// The distributions that keep their files in /etc/kubernetes.

const (
	localEtcd    = "https://127.0.0.1:2379"
	kubesprayEnv = "/etc/etcd.env"
)

func staticPod(h *host) *Node {
	if manifest := h.first(manifests + "/kube-apiserver.manifest"); manifest != "" {
		return h.apiServerPod("kops", manifest)
	}
	distribution := "kubeadm"
	if h.has(kubesprayEnv) {
		distribution = "kubespray"
	}
	return h.apiServerPod(distribution, h.first(manifests+"/kube-apiserver.yaml", manifests+"/kube-apiserver.yml", manifests+"/kube-apiserver.json"))
}

// kubeadm is for a node that has no manifest of an API server: an etcd node, or one whose manifest was moved aside.
func kubeadm(h *host) *Node {
	const manifest = manifests + "/etcd.yaml"
	c := h.container(h.first(manifest), "etcd", "listen-client-urls")
	if c == nil {
		return kubeadmCertificates(h)
	}
	listening := append(c.flags.list("listen-client-urls"), localEtcd)[0]
	f := flags{"etcd-servers": {viaLoopback(listening)}}
	if ca := c.flags.last("trusted-ca-file"); ca != "" {
		ca = c.onHost(ca)
		client := path.Join(path.Dir(ca), "healthcheck-client")
		f = clientFlags(f.last("etcd-servers"), ca, client+".crt", client+".key", "")
	}
	return h.node("kubeadm", manifest, f, samePath)
}

func kubeadmCertificates(h *host) *Node {
	const pki = "/etc/kubernetes/pki"
	cert := h.first(pki+"/apiserver-etcd-client.crt", pki+"/etcd/healthcheck-client.crt")
	if cert == "" || !h.has(pki+"/etcd/ca.crt") {
		return nil
	}
	return h.node("kubeadm", pki, clientFlags(localEtcd, pki+"/etcd/ca.crt", cert, strings.TrimSuffix(cert, ".crt")+".key", ""), samePath)
}

// environment reads a file of variables. One that is not there has none.
func (h *host) environment(file string) map[string]string {
	data, _ := h.read(file)
	env := map[string]string{}
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		env[strings.TrimSpace(name)] = strings.Trim(value, `"' `)
	}
	return env
}

// kubespray is for an etcd node, which need not run an API server.
func kubespray(h *host) *Node {
	env := h.environment(kubesprayEnv)
	endpoints := cmp.Or(env["ETCDCTL_ENDPOINTS"], env["ETCD_ADVERTISE_CLIENT_URLS"])
	if endpoints == "" {
		return nil
	}
	// Older releases wrote the variables of etcdctl's v2 API.
	return h.node("kubespray", kubesprayEnv, clientFlags(endpoints,
		cmp.Or(env["ETCDCTL_CACERT"], env["ETCDCTL_CA_FILE"], env["ETCD_TRUSTED_CA_FILE"]),
		cmp.Or(env["ETCDCTL_CERT"], env["ETCDCTL_CERT_FILE"], env["ETCD_CERT_FILE"]),
		cmp.Or(env["ETCDCTL_KEY"], env["ETCDCTL_KEY_FILE"], env["ETCD_KEY_FILE"]),
		h.first("/etc/kubernetes/ssl/secrets_encryption.yaml")), samePath)
}

// talos keeps no manifest on disk.
func talos(h *host) *Node {
	const dir = "/system/secrets/kubernetes/kube-apiserver"
	if !h.has(dir + "/etcd-client.crt") {
		return nil
	}
	return h.node("Talos", dir, clientFlags("https://localhost:2379", dir+"/etcd-client-ca.crt", dir+"/etcd-client.crt", dir+"/etcd-client.key",
		h.first(dir+"/encryptionconfig.yaml")), samePath)
}

func kops(h *host) *Node {
	ca := h.first("/srv/kubernetes/kube-apiserver/etcd-ca.crt", "/etc/kubernetes/pki/kube-apiserver/etcd-ca.crt")
	if ca == "" {
		return nil
	}
	dir := path.Dir(ca)
	return h.node("kops", dir, clientFlags("https://127.0.0.1:4001", ca, dir+"/etcd-client.crt", dir+"/etcd-client.key",
		h.first("/srv/kubernetes/kube-apiserver/encryptionconfig.yaml", "/srv/kubernetes/encryptionconfig.yaml")), samePath)
}

// rke1 runs the API server as a Docker container, whose arguments Docker keeps on disk.
func rke1(h *host) *Node {
	const dir = "/etc/kubernetes/ssl"
	if !h.has(dir+"/kube-ca.pem") || !h.has(dir+"/kube-node.pem") {
		return nil
	}
	for _, folder := range h.list("/var/lib/docker/containers", "*") {
		var docker struct {
			Name string
			Args []string
		}
		record := folder + "/config.v2.json"
		// The record of any other container is no business of ours, even if it is broken.
		if data, ok := h.read(record); ok && json.Unmarshal(data, &docker) == nil && docker.Name == "/kube-apiserver" {
			if f := parseFlags(docker.Args); f["etcd-servers"] != nil {
				return h.node("RKE1", record, f, samePath)
			}
		}
	}
	// A worker has the node's certificate too, but none of etcd's.
	if len(h.list(dir, "kube-etcd-*.pem")) == 0 {
		return nil
	}
	return h.node("RKE1", dir, clientFlags(localEtcd, dir+"/kube-ca.pem", dir+"/kube-node.pem", dir+"/kube-node-key.pem",
		h.first(dir+"/encryption.yaml")), samePath)
}

func openShift(h *host) *Node {
	const resources = "/etc/kubernetes/static-pod-resources"
	if !h.has(resources + "/etcd-certs") {
		return nil
	}
	node := openShiftAPIServer(h)
	if node == nil {
		const certs = resources + "/etcd-certs"
		// Every member's peer certificate is here, and etcd takes any of them from a client.
		peers := slices.Concat(h.list(certs+"/secrets/etcd-all-certs", "etcd-peer-*.crt"), h.list(certs+"/secrets/etcd-all-peer", "etcd-peer-*.crt"))
		if len(peers) == 0 {
			return nil
		}
		// The names end in a revision number and are already sorted as text, so sorting by length puts the newest last.
		revisions := h.list(resources, "kube-apiserver-pod-*")
		slices.SortStableFunc(revisions, func(a, b string) int { return len(a) - len(b) })
		var encryption string
		if len(revisions) > 0 {
			encryption = h.first(revisions[len(revisions)-1] + "/secrets/encryption-config/encryption-config")
		}
		ca := h.first(certs+"/configmaps/etcd-all-bundles/server-ca-bundle.crt", certs+"/configmaps/etcd-serving-ca/ca-bundle.crt")
		node = h.node("OpenShift", certs, clientFlags("https://localhost:2379", ca, peers[0], strings.TrimSuffix(peers[0], ".crt")+".key", encryption), samePath)
	}
	node.Prefixes = []string{"/kubernetes.io", "/openshift.io"}
	return node
}

// openShiftAPIServer reads the flags from the configuration file of the revision that the manifest mounts.
func openShiftAPIServer(h *host) *Node {
	c := h.container(h.first(manifests+"/kube-apiserver-pod.yaml"), "kube-apiserver", "openshift-config")
	if c == nil {
		return nil
	}
	var config struct {
		Arguments flags `json:"apiServerArguments"`
	}
	name := c.onHost("/etc/kubernetes/static-pod-resources/configmaps/config/config.yaml")
	if !h.decode(name, &config) || config.Arguments["etcd-servers"] == nil {
		return nil
	}
	return h.node("OpenShift", name, config.Arguments, c.onHost)
}
