// Package rig runs a real etcd, kube-apiserver and kube-controller-manager on loopback and stages
// incidents on them. It plays the parts that need a machine: node heartbeats and, on request, the
// kubelet, the scheduler and a CSI attacher. Inside [Isolate], [StartRealNode] runs a real kubelet instead.
//
// Every function fails the test on error, and everything it starts ends with the test.
//
// Programs come from the folder in ETCDRESCUE_E2E_BIN, or else from what e2e/install-tools
// installed, where ETCDRESCUE_E2E_K8S and ETCDRESCUE_E2E_ETCD choose the versions.
package rig

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// EtcdVersion is a minor release of etcd.
type EtcdVersion string

// The releases that e2e/install-tools provides.
const (
	Etcd34 EtcdVersion = "3.4"
	// Etcd36 is an early 3.6, which tells no default quota, and gives its status only to root. Its tools are those of 3.7.
	Etcd36 EtcdVersion = "3.6"
	Etcd37 EtcdVersion = "3.7"
	// Kine is no etcd, and has only one member. etcdctl is that of 3.7.
	Kine EtcdVersion = "kine"
)

func (v EtcdVersion) orDefault() EtcdVersion {
	return cmp.Or(v, EtcdVersion(os.Getenv("ETCDRESCUE_E2E_ETCD")), Etcd37)
}

const defaultKubernetes = "1.34.3"

// searchPath lists the folders that may hold a program, best first.
type searchPath []string

// find returns the first of the named programs in the first folder that has any of them.
func (s searchPath) find(t testing.TB, names ...string) string {
	t.Helper()
	for _, dir := range s {
		for _, name := range names {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	t.Fatalf("%s is not in %s: run `make e2e`, which installs it",
		strings.Join(names, " or "), strings.Join(s, " or "))
	return ""
}

func kubernetesPath(t testing.TB) searchPath {
	t.Helper()
	if dir := userFolder(t); dir != "" {
		return searchPath{dir}
	}
	return searchPath{installedKubernetes(t)}
}

// etcdPath passes over the user's etcd only when the test needs a release that it is not.
func etcdPath(t testing.TB, needed EtcdVersion) searchPath {
	t.Helper()
	var path searchPath
	if dir := userFolder(t); dir != "" && (needed == "" || holdsEtcd(t, dir, needed)) {
		path = append(path, dir)
	}
	switch version := needed.orDefault(); version {
	case Etcd34:
		path = append(path, installedKubernetes(t))
	case Etcd36:
		path = append(path, filepath.Join(toolsFolder(t), "etcd-3.6", "bin"), filepath.Join(toolsFolder(t), "etcd-3.7", "bin"))
	case Etcd37, Kine:
		path = append(path, filepath.Join(toolsFolder(t), "etcd-3.7", "bin"))
	default:
		t.Fatalf("etcd %q is not available: choose %s, %s or %s", version, Etcd34, Etcd37, Kine)
	}
	return path
}

func holdsEtcd(t testing.TB, dir string, version EtcdVersion) bool {
	out, err := run(t, inheritedEnv(), "", filepath.Join(dir, "etcd"), "--version")
	return err == nil && strings.Contains(out, "etcd Version: "+string(version)+".")
}

func installedKubernetes(t testing.TB) string {
	t.Helper()
	return filepath.Join(toolsFolder(t), "k8s-"+cmp.Or(os.Getenv("ETCDRESCUE_E2E_K8S"), defaultKubernetes), "bin")
}

func userFolder(t testing.TB) string {
	t.Helper()
	return folderFromEnv(t, "ETCDRESCUE_E2E_BIN")
}

func toolsFolder(t testing.TB) string {
	t.Helper()
	if dir := folderFromEnv(t, "ETCDRESCUE_E2E_TOOLS"); dir != "" {
		return dir
	}
	// Not os.UserCacheDir: on macOS it differs from where install-tools writes.
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	return filepath.Join(cache, "etcdrescue", "e2e")
}

func folderFromEnv(t testing.TB, variable string) string {
	t.Helper()
	dir := os.Getenv(variable)
	if dir != "" && !filepath.IsAbs(dir) {
		t.Fatalf("%s=%s must be an absolute path, as each package's tests run in their own folder", variable, dir)
	}
	return dir
}
