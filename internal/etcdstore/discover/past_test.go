package discover_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

func TestFindPast(t *testing.T) {
	const pod = `{spec: {volumes: [{name: data, hostPath: {path: /mnt/etcd}}, {name: wal, hostPath: {path: /fast}}], containers: [{name: etcd,
  command: [etcd, --data-dir=/var/lib/etcd, --wal-dir, /log/wal], volumeMounts: [{name: data, mountPath: /var/lib/etcd}, {name: wal, mountPath: /log}]}]}}`
	for name, c := range map[string]struct {
		files map[string]string
		// want are made, and so is decoy, which must not be found.
		want, decoy string
	}{
		"a static pod":      {map[string]string{"/etc/kubernetes/manifests/etcd.yaml": pod}, "/mnt/etcd /fast/wal /etc/kubernetes/tmp/kubeadm-backup-etcd-2026", "/var/lib/etcd"},
		"a broken manifest": {map[string]string{"/etc/kubernetes/manifests/etcd.yaml": "{"}, "/var/lib/etcd", "/etc/kubernetes/tmp/other"},
		"a service":         {map[string]string{"/etc/etcd.env": "ETCD_DATA_DIR=/data\nETCD_WAL_DIR=\"/wal\"\n"}, "/data /wal /var/backups/etcd-2026", "/var/lib/etcd"},
		"k3s":               {nil, "/var/lib/rancher/k3s/server/db/etcd /var/lib/rancher/k3s/server/db/snapshots", "/var/lib/rancher/k3s/agent"},
		"RKE2, moved": {
			map[string]string{"/etc/rancher/rke2/config.yaml": "data-dir: /rke\netcd-snapshot-dir: /backups\netcd-arg: [wal-dir=/wal]\n"},
			"/rke/server/db/etcd /backups /wal", "/rke/server/db/snapshots",
		},
		"k0s":     {map[string]string{"/etc/k0s/k0s.yaml": "spec: {storage: {etcd: {extraArgs: {wal-dir: /wal}}}}"}, "/var/lib/k0s/etcd /wal", "/var/lib/k0s/pki"},
		"RKE1":    {nil, "/var/lib/etcd /opt/rke/etcd-snapshots", "/opt/rke/other"},
		"nothing": {nil, "", "/var/lib"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for _, dir := range strings.Fields(c.want + " " + c.decoy) {
				if err := os.MkdirAll(filepath.Join(root, dir), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			for file, content := range c.files {
				if err := os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(filepath.Join(root, file), []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if got := strings.ReplaceAll(strings.Join(discover.FindPast(discover.Host{Root: root}), " "), root, ""); got != c.want {
				t.Errorf("found %q, want %q", got, c.want)
			}
		})
	}
}
