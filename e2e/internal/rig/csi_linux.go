package rig

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const driverSocket = "/var/lib/kubelet/plugins_registry/folders.sock"

// folderDriver is a CSI node plugin whose disks are folders. It serves the volumes that AddVolume makes.
type folderDriver struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	disks string
}

func serveFolderDriver(t testing.TB, disks string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(driverSocket), 0o755))
	listener, err := new(net.ListenConfig).Listen(deadline(t), "unix", driverSocket)
	must(t, err)
	server, driver := grpc.NewServer(), &folderDriver{disks: disks}
	csi.RegisterNodeServer(server, driver)
	registration.RegisterRegistrationServer(server, driver)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
}

func (*folderDriver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: csiSource("").Driver, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*folderDriver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (*folderDriver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: RealNodeName}, nil
}

func (*folderDriver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	staging := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: staging}}}}, nil
}

func (d *folderDriver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, mountFolder(filepath.Join(d.disks, r.VolumeId), stagedAt(r.VolumeId, r.StagingTargetPath))
}

func (*folderDriver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, mountFolder(stagedAt(r.VolumeId, r.StagingTargetPath), r.TargetPath)
}

func (*folderDriver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, unmountFolder(r.TargetPath)
}

func (*folderDriver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, unmountFolder(stagedAt(r.VolumeId, r.StagingTargetPath))
}

// stagedAt puts a volume with "rbd" in its name one level below the kubelet's folder for it, as Ceph RBD's driver does.
func stagedAt(volume, folder string) string {
	if strings.Contains(volume, "rbd") {
		return filepath.Join(folder, volume)
	}
	return folder
}

func isMounted(path string) (bool, error) {
	mounts, err := mountinfo.GetMounts(nil)
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == path }), err
}

func mountFolder(folder, target string) error {
	if mounted, err := isMounted(target); mounted || err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(folder, 0o755), os.MkdirAll(target, 0o755),
		unix.Mount(folder, target, "", unix.MS_BIND, ""),
		// A real disk's mount is no peer of the folder that stands for it here.
		unix.Mount("", target, "", unix.MS_PRIVATE, ""))
}

// unmountFolder is not lazy, so the kernel refuses it while the mount is in use.
func unmountFolder(target string) error {
	mounted, err := isMounted(target)
	if mounted {
		err = unix.Unmount(target, 0)
	}
	if err == nil {
		err = os.Remove(target)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
