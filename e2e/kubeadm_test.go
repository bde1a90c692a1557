//go:build e2e

package e2e

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// TestDiscoveryOnKubeadm has kubeadm write a control-plane node's files, and gives etcdrescue nothing else.
func TestDiscoveryOnKubeadm(t *testing.T) {
	node := t.TempDir()
	rig.KubeadmPhase(t, node, "certs", "all")
	rig.KubeadmPhase(t, node, "control-plane", "apiserver")
	pki := filepath.Join(node, "etc/kubernetes/pki")
	endpoint := startEtcdWithTLS(t, pki+"/etcd")

	// kubeadm has no flag for etcd's port, and 2379 may be someone else's.
	manifest := filepath.Join(node, "etc/kubernetes/manifests/kube-apiserver.yaml")
	content, err := os.ReadFile(manifest)
	if err != nil {
		t.Fatal(err)
	}
	const usual = "--etcd-servers=https://127.0.0.1:2379\n"
	wantOutput(t, string(content), usual)
	if err := os.WriteFile(manifest, []byte(strings.Replace(string(content), usual, "--etcd-servers="+endpoint+"\n", 1)), 0o600); err != nil {
		t.Fatal(err)
	}

	other := rig.StartEtcd(t, rig.EtcdOptions{})
	u := tool{other, t}
	other.Env = []string{"ETCDRESCUE_HOST_ROOT=" + node}
	if output := u.says(0, "keys"); output != "" {
		t.Fatalf("ETCDCTL_ENDPOINTS did not win:\n%s", output)
	}
	other.Env = append(other.Env, "ETCDCTL_ENDPOINTS=")
	u.says(3, "scan", "Found kubeadm in "+manifest, "--endpoints "+endpoint, "--cacert "+pki+"/etcd/ca.crt",
		"--cert "+pki+"/apiserver-etcd-client.crt", "--prefix /registry", "namespace-stuck")
	u.says(0, "delete "+stuckService+" --yes --reason test")
	u.says(1, "get "+stuckService)
	u.says(0, "undo last --yes --reason test")
	u.says(0, "get "+stuckService)

	// Explicit endpoints borrow nothing from the node, and each mistake with certificates is named.
	explicit := "scan --endpoints " + endpoint
	u.says(1, explicit, "x509")
	u.says(1, explicit+" --cacert "+pki+"/etcd/ca.crt", "client certificate")
	u.says(1, fmt.Sprintf("%s --cacert %s/etcd/ca.crt --cert %[2]s/apiserver-kubelet-client.crt --key %[2]s/apiserver-kubelet-client.key", explicit, pki),
		"client certificate")
}

// startEtcdWithTLS runs etcd with the settings of kubeadm's manifest for it, and with a recorded cluster's keys.
func startEtcdWithTLS(t *testing.T, certificates string) (endpoint string) {
	t.Helper()
	config := embed.NewConfig()
	config.Dir = t.TempDir()
	config.ListenClientUrls, config.ListenPeerUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}, nil
	config.AdvertiseClientUrls, config.AdvertisePeerUrls = config.ListenClientUrls, []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ClientTLSInfo = transport.TLSInfo{
		CertFile: certificates + "/server.crt", KeyFile: certificates + "/server.key", TrustedCAFile: certificates + "/ca.crt", ClientCertAuth: true,
	}
	config.EnableGRPCGateway, config.ZapLoggerBuilder = false, embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	<-server.Server.ReadyNotify()
	copyIncidents(t, v3client.New(server.Server))
	return "https://" + server.Clients[0].Addr().String()
}
