package rig

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Provider is a storage provider whose disks and snapshots are folders, each named by its handle. It is the controller service of
// the rig's CSI driver, and does only what the real controllers ask of it.
type Provider struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	folder string
	// refused has the handles for which every call fails.
	refused sync.Map
}

// Has reports whether the disk, snapshot or group of a handle exists.
func (p *Provider) Has(handle string) bool {
	_, err := os.Stat(filepath.Join(p.folder, handle))
	return handle != "" && err == nil
}

// Refuse fails every call that would erase what a handle stands for, or take a snapshot of it, until allow is called.
func (p *Provider) Refuse(handle string) (allow func()) {
	p.refused.Store(handle, true)
	return func() { p.refused.Delete(handle) }
}

func (p *Provider) refusal(handle string) error {
	if _, refused := p.refused.Load(handle); refused {
		return status.Error(codes.FailedPrecondition, "the provider has locked "+handle)
	}
	return nil
}

func (p *Provider) create(handle string) error {
	return os.MkdirAll(filepath.Join(p.folder, handle), 0o755)
}

func (p *Provider) erase(handle string) error {
	if err := p.refusal(handle); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(p.folder, handle)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// GetPluginInfo implements CSI, as do the methods below.
func (*Provider) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: csiSource("").Driver, VendorVersion: "1"}, nil
}

// Probe always succeeds.
func (*Provider) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

// GetPluginCapabilities names the two services.
func (*Provider) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	reply := &csi.GetPluginCapabilitiesResponse{}
	for _, service := range []csi.PluginCapability_Service_Type{csi.PluginCapability_Service_CONTROLLER_SERVICE, csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE} {
		reply.Capabilities = append(reply.Capabilities, &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}}})
	}
	return reply, nil
}

// ControllerGetCapabilities offers volumes and snapshots.
func (*Provider) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, call := range []csi.ControllerServiceCapability_RPC_Type{csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: call}}})
	}
	return reply, nil
}

// GroupControllerGetCapabilities offers group snapshots.
func (*Provider) GroupControllerGetCapabilities(context.Context, *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	call := &csi.GroupControllerServiceCapability_RPC{Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT}
	return &csi.GroupControllerGetCapabilitiesResponse{
		Capabilities: []*csi.GroupControllerServiceCapability{{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: call}}},
	}, nil
}

// CreateVolume makes a disk.
func (p *Provider) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.Name, CapacityBytes: r.CapacityRange.GetRequiredBytes()}}, p.create(r.Name)
}

// DeleteVolume erases a disk.
func (p *Provider) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, p.erase(r.VolumeId)
}

func (p *Provider) snapshot(handle, volume string) (*csi.Snapshot, error) {
	if err := p.refusal(volume); err != nil {
		return nil, err
	}
	return &csi.Snapshot{SnapshotId: handle, SourceVolumeId: volume, CreationTime: timestamppb.Now(), ReadyToUse: true}, p.create(handle)
}

// CreateSnapshot makes one that is ready at once.
func (p *Provider) CreateSnapshot(_ context.Context, r *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	snapshot, err := p.snapshot(r.Name, r.SourceVolumeId)
	return &csi.CreateSnapshotResponse{Snapshot: snapshot}, err
}

// DeleteSnapshot erases one.
func (p *Provider) DeleteSnapshot(_ context.Context, r *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, p.erase(r.SnapshotId)
}

// CreateVolumeGroupSnapshot makes a snapshot of each volume.
func (p *Provider) CreateVolumeGroupSnapshot(_ context.Context, r *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	group := &csi.VolumeGroupSnapshot{GroupSnapshotId: r.Name, CreationTime: timestamppb.Now(), ReadyToUse: true}
	for _, volume := range r.SourceVolumeIds {
		member, err := p.snapshot(r.Name+"-"+volume, volume)
		if err != nil {
			return nil, err
		}
		member.GroupSnapshotId = r.Name
		group.Snapshots = append(group.Snapshots, member)
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: group}, p.create(r.Name)
}

// DeleteVolumeGroupSnapshot erases a group, and the members that the request names.
func (p *Provider) DeleteVolumeGroupSnapshot(_ context.Context, r *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	for _, handle := range append([]string{r.GroupSnapshotId}, r.SnapshotIds...) {
		if err := p.erase(handle); err != nil {
			return nil, err
		}
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}
