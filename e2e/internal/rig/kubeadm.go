package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// KubeadmPhase runs a phase of `kubeadm init` that only writes files, with root standing for the node's "/".
// kubeadm changes its root to do that, so any other user than root needs user namespaces.
func KubeadmPhase(t testing.TB, root string, phase ...string) {
	t.Helper()
	kubeadm := kubernetesPath(t).find(t, "kubeadm")
	version, err := run(t, inheritedEnv(), "", kubeadm, "version", "--output=short")
	must(t, err)
	line := slices.Concat([]string{kubeadm, "init", "phase"}, phase, []string{
		"--rootfs=" + root,
		// Without a version it asks the internet for the newest.
		"--kubernetes-version=" + strings.TrimSpace(version),
		// It takes no loopback address. This one is reserved for documentation, and is only written into files.
		"--apiserver-advertise-address=192.0.2.1",
	})
	if os.Geteuid() != 0 {
		line = append([]string{"unshare", "--map-root-user"}, line...)
	}
	_, err = run(t, inheritedEnv(), "", line[0], line[1:]...)
	must(t, err)
}

// KubeadmFolder is the one that has kubeadm, for a PATH.
func KubeadmFolder(t testing.TB) string {
	t.Helper()
	return filepath.Dir(kubernetesPath(t).find(t, "kubeadm"))
}
