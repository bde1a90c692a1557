package discover

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// FindMember reads the settings of the etcd member that runs on a node. They only add to a diagnosis,
// so a file that is missing or cannot be read leaves them empty.
func FindMember(machine Host, node *Node) etcdstore.Local {
	h := machine.open()
	var local etcdstore.Local
	switch node.Distribution {
	case "k3s", "RKE2":
		local = h.rancherMember(strings.ToLower(node.Distribution))
	case "k0s":
		local = h.k0sMember()
	default:
		local = h.plainMember()
	}
	local.Distribution = node.Distribution
	return local
}

// member reads etcd's flags. onHost turns a path as etcd sees it into the node's.
func (h *host) member(f flags, onHost func(string) string) etcdstore.Local {
	// OpenShift's flags are filled in by a script.
	for name, values := range f {
		f[name] = slices.DeleteFunc(values, func(value string) bool { return strings.Contains(value, "$") })
	}
	file := func(flag string) string {
		if f.last(flag) == "" {
			return ""
		}
		return h.path(onHost(f.last(flag)))
	}
	local := etcdstore.Local{Name: f.last("name"), DataDir: file("data-dir"), WALDir: file("wal-dir"), PeerURLs: f.list("initial-advertise-peer-urls")}
	if len(local.PeerURLs) == 0 {
		local.PeerURLs = slices.DeleteFunc(f.list("listen-peer-urls"), func(address string) bool {
			ip := hostIP(address)
			return ip == nil || ip.IsUnspecified() || ip.IsLoopback()
		})
	}
	for _, address := range f.list("listen-metrics-urls") {
		local.MetricsURLs = append(local.MetricsURLs, viaLoopback(address))
	}
	for _, flag := range []string{"cert-file", "peer-cert-file", "trusted-ca-file", "peer-trusted-ca-file"} {
		if name := file(flag); name != "" {
			local.Certificates = append(local.Certificates, name)
		}
	}
	return local
}

// hostIP is nil for a URL with a host name.
func hostIP(address string) net.IP {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil
	}
	return net.ParseIP(parsed.Hostname())
}

// viaLoopback is how to reach, from the node itself, a URL that listens on every address.
func viaLoopback(address string) string {
	return strings.Replace(address, "//0.0.0.0:", "//127.0.0.1:", 1)
}

// plainMember is a static pod or a service.
func (h *host) plainMember() etcdstore.Local {
	if c := h.container(h.first(etcdManifests...), "etcd", "data-dir"); c != nil {
		return h.member(c.flags, c.onHost)
	}
	for _, name := range etcdEnvironments {
		f := flags{}
		for variable, value := range h.environment(name) {
			if flag, isEtcds := strings.CutPrefix(variable, "ETCD_"); isEtcds {
				f[strings.ToLower(strings.ReplaceAll(flag, "_", "-"))] = []string{value}
			}
		}
		if f.last("data-dir") != "" {
			return h.member(f, samePath)
		}
	}
	// The manifest is moved aside to stop the member.
	if h.has(usualDataDir + "/member") {
		return h.member(usualFlags(usualDataDir, "/etc/kubernetes/pki/etcd"), samePath)
	}
	return etcdstore.Local{}
}

// usualFlags name the certificates as kubeadm and k0s do.
func usualFlags(dataDir, pki string) flags {
	return flags{"data-dir": {dataDir}, "cert-file": {pki + "/server.crt"}, "peer-cert-file": {pki + "/peer.crt"}, "trusted-ca-file": {pki + "/ca.crt"}}
}

// etcdConfig is the part of etcd's own configuration file that a diagnosis uses.
type etcdConfig struct {
	Name        string         `json:"name"`
	WALDir      string         `json:"wal-dir"`
	Advertise   string         `json:"initial-advertise-peer-urls"`
	ListenPeers string         `json:"listen-peer-urls"`
	Metrics     string         `json:"listen-metrics-urls"`
	Client      transportFiles `json:"client-transport-security"`
	Peer        transportFiles `json:"peer-transport-security"`
}

type transportFiles struct {
	Cert string `json:"cert-file"`
	CA   string `json:"trusted-ca-file"`
}

// rancherMember reads the file that k3s and RKE2 write for etcd each time they start it.
func (h *host) rancherMember(program string) etcdstore.Local {
	settings, _ := readRancherConfig(h, program)
	dataDir := path.Join(cmp.Or(settings.DataDir, "/var/lib/rancher/"+program), "server/db/etcd")
	if !h.has(dataDir + "/member") {
		return etcdstore.Local{}
	}
	var c etcdConfig
	h.decode(dataDir+"/config", &c)
	return h.member(flags{
		"name": {c.Name}, "data-dir": {dataDir}, "wal-dir": {c.WALDir},
		"initial-advertise-peer-urls": {c.Advertise}, "listen-peer-urls": {c.ListenPeers}, "listen-metrics-urls": {c.Metrics},
		"cert-file": {c.Client.Cert}, "trusted-ca-file": {c.Client.CA}, "peer-cert-file": {c.Peer.Cert}, "peer-trusted-ca-file": {c.Peer.CA},
	}, samePath)
}

func (h *host) k0sMember() etcdstore.Local {
	var config k0sConfig
	h.decode("/etc/k0s/k0s.yaml", &config)
	storage := config.Spec.Storage
	if storage.Type == "kine" || len(storage.Etcd.External.Endpoints) > 0 {
		return etcdstore.Local{}
	}
	f := usualFlags("/var/lib/k0s/etcd", "/var/lib/k0s/pki/etcd")
	hostname, _ := h.read("/etc/hostname")
	f["name"] = []string{strings.TrimSpace(string(hostname))}
	if address := storage.Etcd.PeerAddress; address != "" {
		f["initial-advertise-peer-urls"] = []string{"https://" + net.JoinHostPort(address, "2380")}
	}
	for name, value := range storage.Etcd.ExtraArgs {
		f[name] = []string{value}
	}
	return h.member(f, samePath)
}
