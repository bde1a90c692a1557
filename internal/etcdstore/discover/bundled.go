package discover

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// The distributions that bundle the control plane in one program, with a folder of its own.

func k3s(h *host) *Node  { return rancher(h, "k3s") }
func rke2(h *host) *Node { return rancher(h, "RKE2") }

// rancherConfig is the part of config.yaml that says where the data is.
type rancherConfig struct {
	DataDir       string     `json:"data-dir"`
	Datastore     string     `json:"datastore-endpoint"`
	DatastoreCA   string     `json:"datastore-cafile"`
	DatastoreCert string     `json:"datastore-certfile"`
	DatastoreKey  string     `json:"datastore-keyfile"`
	Args          stringList `json:"kube-apiserver-arg"`
	SnapshotDir   string     `json:"etcd-snapshot-dir"`
	EtcdArgs      stringList `json:"etcd-arg"`
	MoreArgs      stringList `json:"kube-apiserver-arg+"`
}

// stringList may be written as a single string.
type stringList []string

func (l *stringList) UnmarshalJSON(data []byte) error {
	var one string
	if json.Unmarshal(data, &one) == nil {
		*l = stringList{one}
		return nil
	}
	return json.Unmarshal(data, (*[]string)(l))
}

func rancherConfigFiles(h *host, program string) []string {
	main := "/etc/rancher/" + program + "/config.yaml"
	return append([]string{main}, h.list(main+".d", "*.y*ml")...)
}

func readRancherConfig(h *host, program string) (config rancherConfig, apiServer flags) {
	// A later file replaces a setting, or adds to it with a plus sign.
	for _, name := range rancherConfigFiles(h, program) {
		h.decode(name, &config)
		config.Args = slices.Concat(config.Args, config.MoreArgs)
		config.MoreArgs = nil
	}
	words := make([]string, len(config.Args))
	for i, arg := range config.Args {
		words[i] = "--" + strings.TrimLeft(arg, "-")
	}
	return config, parseFlags(words)
}

func rancher(h *host, distribution string) *Node {
	program := strings.ToLower(distribution)
	config, extra := readRancherConfig(h, program)
	data := cmp.Or(config.DataDir, "/var/lib/rancher/"+program)
	server := data + "/server"
	// k3s and RKE2 write certificates for etcd even if they do not use it, so the certificates alone are the weakest evidence.
	certs := server + "/tls/etcd"
	f := clientFlags(localEtcd, certs+"/server-ca.crt", certs+"/server-client.crt", certs+"/server-client.key", "")
	var evidence, database string
	socket, onKine := h.socket(server+"/kine.sock"), false
	switch manifest := h.first(data + "/agent/pod-manifests/kube-apiserver.yaml"); {
	case config.Datastore != "" && !strings.HasPrefix(config.Datastore, "http") && !strings.HasPrefix(config.Datastore, "sqlite"):
		evidence, onKine = "/etc/rancher/"+program, true
		if socket == "" {
			h.fail(evidence, ErrSQLServer)
			return nil
		}
	case strings.HasPrefix(config.Datastore, "http"):
		evidence = "/etc/rancher/" + program
		f = clientFlags(config.Datastore, config.DatastoreCA, config.DatastoreCert, config.DatastoreKey, "")
	case h.has(server+"/db/state.db") && !h.has(server+"/db/etcd/member"):
		evidence = server
		database = server + "/db/state.db"
		onKine = true
	case socket != "" && !h.has(server+"/db/etcd/member"):
		evidence, onKine = server, true // its datastore was named only on the command line
	case manifest != "":
		return h.apiServerPod(distribution, manifest)
	case h.has(server + "/db/etcd"), h.has(certs + "/server-client.crt"):
		evidence = server
	default:
		return nil
	}
	f["encryption-provider-config"] = []string{h.first(server + "/cred/encryption-config.json")}
	maps.Copy(f, extra)
	node := h.node(distribution, evidence, f, samePath)
	if onKine {
		// RKE2's kine wants TLS, with the certificates that it has for etcd.
		node.useKine(socket, h.path(database), program == "rke2")
	}
	return node
}

// socket is the absolute path of one of the node's sockets, or "" if that is not there.
func (h *host) socket(name string) string {
	path, err := place.Abs(h.path(name))
	if err != nil || !h.has(name) {
		return ""
	}
	return path
}

// useKine takes a socket and an SQLite file, either of which may be "".
func (n *Node) useKine(socket, database string, secure bool) {
	n.Database, n.Endpoints = database, nil
	if socket != "" && secure {
		n.Endpoints = []string{"unixs://" + socket}
		return
	}
	n.CACert = ""
	n.Cert = ""
	n.Key = ""
	if socket != "" {
		n.Endpoints = []string{"unix://" + socket}
	}
}

// k0sConfig is the part of k0s.yaml that says where the data is.
type k0sConfig struct {
	Spec struct {
		API struct {
			ExtraArgs map[string]string `json:"extraArgs"`
		} `json:"api"`
		Storage struct {
			Type string `json:"type"`
			Kine struct {
				DataSource string `json:"dataSource"`
			} `json:"kine"`
			Etcd struct {
				External struct {
					Endpoints []string `json:"endpoints"`
					Prefix    string   `json:"etcdPrefix"`
					CA        string   `json:"caFile"`
					Cert      string   `json:"clientCertFile"`
					Key       string   `json:"clientKeyFile"`
				} `json:"externalCluster"`
				PeerAddress string            `json:"peerAddress"`
				ExtraArgs   map[string]string `json:"extraArgs"`
			} `json:"etcd"`
		} `json:"storage"`
	} `json:"spec"`
}

func k0s(h *host) *Node {
	const configFile, data, pki = "/etc/k0s/k0s.yaml", "/var/lib/k0s", "/var/lib/k0s/pki"
	var config k0sConfig
	h.decode(configFile, &config)
	storage := config.Spec.Storage
	f, evidence, database, socket := flags{}, data, "", h.socket("/run/k0s/kine/kine.sock:2379")
	switch external := storage.Etcd.External; {
	case storage.Type == "kine" && storage.Kine.DataSource != "":
		source, err := url.Parse(strings.Replace(storage.Kine.DataSource, "sqlite://file:", "sqlite://", 1))
		evidence = configFile
		if err == nil && source.Scheme == "sqlite" {
			database = source.Path
		} else if socket == "" {
			h.fail(configFile, ErrSQLServer) // without the address, which may hold a password
			return nil
		}
	case len(external.Endpoints) > 0:
		evidence = configFile
		f = clientFlags(strings.Join(external.Endpoints, ","), external.CA, external.Cert, external.Key, "")
		f["etcd-prefix"] = []string{external.Prefix}
	case storage.Type != "kine" && h.has(pki+"/etcd/ca.crt"):
		f = clientFlags(localEtcd, pki+"/etcd/ca.crt", pki+"/apiserver-etcd-client.crt", pki+"/apiserver-etcd-client.key", "")
	case h.has(data + "/db/state.db"):
		database = data + "/db/state.db"
	default:
		return nil
	}
	for name, value := range config.Spec.API.ExtraArgs {
		f[name] = []string{value}
	}
	node := h.node("k0s", evidence, f, samePath)
	if len(node.Endpoints) == 0 {
		node.useKine(socket, h.path(database), false)
	}
	return node
}

// microK8s never finds a node. It recognises MicroK8s only to say why that cannot be read.
func microK8s(h *host) *Node {
	const backend = "/var/snap/microk8s/current/var/kubernetes/backend"
	if h.has(backend + "/cluster.yaml") {
		h.fail(backend, errors.New("MicroK8s keeps its data in dqlite, not in etcd"))
	}
	return nil
}
