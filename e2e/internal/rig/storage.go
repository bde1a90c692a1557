package rig

import (
	"fmt"
	"net"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

const storageClasses = `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: erased}, provisioner: %[1]s, reclaimPolicy: Delete}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: erased}, driver: %[1]s, deletionPolicy: Delete}
---
{apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshotClass, metadata: {name: erased}, driver: %[1]s, deletionPolicy: Delete}`

// StartStorage starts the real external-provisioner, snapshot controller and CSI snapshotter over a [Provider]. None of them listens
// on anything. Volumes, snapshots and group snapshots each get a class "erased", with the policy Delete.
func (c *Cluster) StartStorage() *Provider {
	c.t.Helper()
	dir := filepath.Join(toolsFolder(c.t), "storage")
	programs := searchPath{filepath.Join(dir, "bin")}
	programs.find(c.t, "csi-provisioner")
	c.Kubectl("create", "--filename", filepath.Join(dir, "crds"))
	c.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	c.Apply(fmt.Sprintf(storageClasses, csiSource("").Driver))

	provider, socket := &Provider{folder: c.file("provider")}, c.file("csi.sock")
	listener, err := new(net.ListenConfig).Listen(deadline(c.t), "unix", socket)
	must(c.t, err)
	driver := grpc.NewServer()
	csi.RegisterIdentityServer(driver, provider)
	csi.RegisterControllerServer(driver, provider)
	csi.RegisterGroupControllerServer(driver, provider)
	go func() { _ = driver.Serve(listener) }() // it ends with Stop
	c.t.Cleanup(driver.Stop)

	start := func(name string, flags ...string) {
		flags = append(flags, "--kubeconfig="+c.Kubeconfig, "--kube-api-qps=500", "--kube-api-burst=500", "--retry-interval-start=250ms", "--retry-interval-max=1s")
		newServer(c.t, c.dir, name).start(c.t, programs.find(c.t, name), flags)
	}
	start("snapshot-controller")
	start("csi-snapshotter", "--csi-address="+socket)
	start("csi-provisioner", "--csi-address="+socket)
	return provider
}
