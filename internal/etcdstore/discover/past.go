package discover

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

const usualDataDir = "/var/lib/etcd"

// Where the settings of an etcd are that runs as a static pod, or as a service.
var (
	etcdManifests    = []string{manifests + "/etcd.yaml", manifests + "/etcd.yml", manifests + "/etcd-pod.yaml"}
	etcdEnvironments = []string{kubesprayEnv, "/etc/default/etcd", "/etc/etcd/etcd.conf"}
)

// FindPast lists the folders in which a node keeps its past: a member's data folder, a
// separate WAL folder, and the distribution's backups. A folder is listed if it exists, or if permission
// to look is denied. It may be left over from an earlier cluster, so its content must be checked.
func FindPast(machine Host) []string {
	// A file that cannot be read only leaves its defaults in force.
	h := machine.open()
	folders := slices.Concat(
		h.memberFolders(), h.rancherFolders("k3s"), h.rancherFolders("rke2"), h.k0sFolders(),
		[]string{"/opt/rke/etcd-snapshots", "/home/core/assets/backup"},                          // RKE1's, and where OpenShift's manual puts them
		h.list("/etc/kubernetes/tmp", "kubeadm-backup-etcd-*"), h.list("/var/backups", "etcd-*"), // left by kubeadm's and kubespray's upgrades
	)
	var found []string
	for _, folder := range folders {
		if err := h.files.Stat(h.path(folder)); folder != "" && (err == nil || errors.Is(err, fs.ErrPermission)) && !slices.Contains(found, h.path(folder)) {
			found = append(found, h.path(folder))
		}
	}
	return found
}

// FindWAL is the folder in which the node's member keeps its WAL by its settings, whether or not that can be seen.
func FindWAL(machine Host, node *Node) string {
	local := FindMember(machine, node)
	return cmp.Or(local.WALDir, place.Join(cmp.Or(local.DataDir, machine.open().path(usualDataDir)), "member/wal"))
}

// memberFolders reads the settings of an etcd that runs as a static pod, or as a service.
func (h *host) memberFolders() []string {
	var data, wal string
	if c := h.container(h.first(etcdManifests...), "etcd", "data-dir"); c != nil {
		if dir := c.flags.last("data-dir"); dir != "" {
			data = c.onHost(dir)
		}
		if dir := c.flags.last("wal-dir"); dir != "" {
			wal = c.onHost(dir)
		}
	}
	for _, name := range etcdEnvironments {
		if env := h.environment(name); data == "" {
			data = env["ETCD_DATA_DIR"]
			wal = cmp.Or(wal, env["ETCD_WAL_DIR"])
		}
	}
	return []string{cmp.Or(data, usualDataDir), wal}
}

func (h *host) rancherFolders(program string) []string {
	config, _ := readRancherConfig(h, program)
	db := cmp.Or(config.DataDir, "/var/lib/rancher/"+program) + "/server/db"
	folders := []string{db + "/etcd", cmp.Or(config.SnapshotDir, db+"/snapshots")}
	for _, arg := range config.EtcdArgs {
		if dir, ok := strings.CutPrefix(strings.TrimLeft(arg, "-"), "wal-dir="); ok {
			folders = append(folders, dir)
		}
	}
	return folders
}

func (h *host) k0sFolders() []string {
	var config k0sConfig
	h.decode("/etc/k0s/k0s.yaml", &config)
	args := config.Spec.Storage.Etcd.ExtraArgs
	return []string{cmp.Or(args["data-dir"], "/var/lib/k0s/etcd"), args["wal-dir"]}
}
