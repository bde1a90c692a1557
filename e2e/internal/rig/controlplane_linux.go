package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// APIManifest is where kubeadm has written the API server's settings.
const APIManifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"

// StartKubeadmNode is StartRealNode with the certificates and manifests that kubeadm writes, in /etc/kubernetes. Nothing serves
// what they name until [Etcd.ServeAsKubeadms] is called.
func StartKubeadmNode(t testing.TB) *Cluster {
	t.Helper()
	root := t.TempDir()
	_, err := run(t, nil, "", nodePath(t).find(t, "busybox"), "cp", "-a", "/etc", root)
	must(t, err)
	must(t, os.RemoveAll(root+"/etc/kubernetes"))
	for _, phase := range [][]string{{"certs", "all"}, {"control-plane", "apiserver"}} {
		KubeadmPhase(t, root, phase...)
	}
	must(t, unix.Mount(root+"/etc", "/etc", "", unix.MS_BIND, ""))
	// As under systemd. It has no peer outside, as Isolate made it private first.
	must(t, unix.Mount("", "/", "", unix.MS_SHARED, ""))
	c := StartRealNode(t)
	c.Kubectl("label", "node", RealNodeName, "node-role.kubernetes.io/control-plane=")
	return c
}

// ServeAsKubeadms restarts etcd with the addresses, certificates and data folder of kubeadm's manifest. It keeps its own address too.
func (e *Etcd) ServeAsKubeadms() {
	e.t.Helper()
	const pki, folder, advertised = "/etc/kubernetes/pki/etcd/", "/var/lib/etcd", "https://" + realNodeAddress + ":2379"
	e.Kill()
	must(e.t, os.MkdirAll(folder, 0o700))
	must(e.t, unix.Mount(e.DataDir, folder, "", unix.MS_BIND, ""))
	e.SetFlags("--listen-client-urls="+e.URL+",https://127.0.0.1:2379,"+advertised, "--advertise-client-urls="+advertised,
		"--cert-file="+pki+"server.crt", "--key-file="+pki+"server.key", "--trusted-ca-file="+pki+"ca.crt", "--client-cert-auth=true")
	e.Start()
}

// OnLaptop gives a command line that runs another without the node's files, and with the product as a kubectl plugin.
func OnLaptop(t testing.TB, line string) string {
	t.Helper()
	plugins := filepath.Join(os.TempDir(), "plugins")
	if err := os.Mkdir(plugins, 0o755); err == nil {
		must(t, os.Symlink(Product(t), plugins+"/kubectl-etcdrescue"))
	}
	const hide = "for folder in /etc/kubernetes /var/lib /var/log /run; do mount -t tmpfs none $folder || exit; done; "
	return "exec " + shell.Join("unshare", "--mount", "sh", "-c", hide+"PATH="+plugins+":$PATH; "+line)
}

// OwnImage is the name in [OwnImageArchive].
const OwnImage = "localhost/etcdrescue:test"

// OwnImageArchive is the product's image, made as a release's is. Call it before [Isolate] too, as nothing can be built in there.
func OwnImageArchive(t testing.TB) string {
	t.Helper()
	folder := filepath.Dir(Product(t))
	if os.Getenv(scratchVariable) == "" {
		// Without cgo, most of Kubernetes would be compiled again.
		build := exec.CommandContext(t.Context(), "sh", "-ec", `
			go build -ldflags '-s -w -linkmode external -extldflags -static' -o bin/e2e/static ./cmd/etcdrescue
			go run ./cmd/etcdrescue/packaging/image `+OwnImage+` LICENSE `+runtime.GOARCH+`=bin/e2e/static >bin/e2e/image.tar`)
		build.Dir = filepath.Join(folder, "..", "..")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building the image: %v\n%s", err, output)
		}
	}
	return filepath.Join(folder, "image.tar")
}
