package discover_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

func TestFindMember(t *testing.T) {
	const rke2 = "var/lib/rancher/rke2/server/db/etcd"
	for name, c := range map[string]struct {
		files map[string]string
		want  etcdstore.Local
	}{
		"a static pod, through its mounts": {
			map[string]string{"etc/kubernetes/manifests/etcd.yaml": `spec:
  containers: [{name: etcd, volumeMounts: [{name: d, mountPath: /data}], command: [etcd, --name=cp1, --data-dir=/data, --peer-cert-file=/data/peer.crt,
    "--initial-advertise-peer-urls=https://192.0.2.1:2380", "--listen-metrics-urls=http://0.0.0.0:2381", "--cert-file=/pki/${NAME}.crt"]}]
  volumes: [{name: d, hostPath: {path: /srv/etcd}}]`},
			etcdstore.Local{
				Distribution: "kubeadm", Name: "cp1", DataDir: "srv/etcd", PeerURLs: []string{"https://192.0.2.1:2380"},
				MetricsURLs: []string{"http://127.0.0.1:2381"}, Certificates: []string{"srv/etcd/peer.crt"},
			},
		},
		"a service": {
			map[string]string{"etc/etcd.env": "ETCD_NAME=etcd1\nETCD_DATA_DIR=/var/lib/etcd\nETCD_PEER_CERT_FILE=/ssl/member.pem\nETCDCTL_CERT_FILE=/ssl/admin.pem"},
			etcdstore.Local{Distribution: "kubespray", Name: "etcd1", DataDir: "var/lib/etcd", Certificates: []string{"ssl/member.pem"}},
		},
		"RKE2, which advertises nothing once it has joined": {
			map[string]string{
				rke2 + "/member/snap/db": "",
				rke2 + "/config":         "name: s1-0a1b\nlisten-peer-urls: https://127.0.0.1:2380,https://192.0.2.2:2380\npeer-transport-security: {cert-file: /tls/peer.crt}",
			},
			etcdstore.Local{Distribution: "RKE2", Name: "s1-0a1b", DataDir: rke2, PeerURLs: []string{"https://192.0.2.2:2380"}, Certificates: []string{"tls/peer.crt"}},
		},
		"k0s": {
			map[string]string{"etc/hostname": "c1\n", "etc/k0s/k0s.yaml": "spec: {storage: {etcd: {peerAddress: 192.0.2.3}}}"},
			etcdstore.Local{
				Distribution: "k0s", Name: "c1", DataDir: "var/lib/k0s/etcd", PeerURLs: []string{"https://192.0.2.3:2380"},
				Certificates: []string{"var/lib/k0s/pki/etcd/server.crt", "var/lib/k0s/pki/etcd/peer.crt", "var/lib/k0s/pki/etcd/ca.crt"},
			},
		},
		"k3s on SQLite":        {map[string]string{"var/lib/rancher/k3s/server/db/state.db": ""}, etcdstore.Local{Distribution: "k3s"}},
		"a manifest is broken": {map[string]string{"etc/kubernetes/manifests/etcd.yaml": "{"}, etcdstore.Local{Distribution: "kubeadm"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for path, content := range c.files {
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			got := discover.FindMember(discover.Host{Root: "."}, &discover.Node{Distribution: c.want.Distribution})
			if len(got.PeerURLs) == 0 {
				got.PeerURLs = nil
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
