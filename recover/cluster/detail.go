package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Node is what a Node object says. [Index.NodeState] judges whether the machine is alive.
type Node struct {
	Ready          corev1.ConditionStatus
	ReadyPosted    time.Time
	OutOfService   bool
	KubeletVersion string
	// Attached and InUse hold the unique names of volumes.
	Attached, InUse []string
	// BootID and MachineID are the machine's, and Runtime is such as "containerd://2.1.4".
	BootID, MachineID, Runtime string
	// RuntimeFault is the kubelet's message, if it is not ready because of the container runtime.
	RuntimeFault string
	// PodRanges are its spec.podCIDRs.
	PodRanges Ranges
}

// Volume is a PersistentVolume.
type Volume struct {
	Reclaim     corev1.PersistentVolumeReclaimPolicy
	Phase       corev1.PersistentVolumePhase
	AccessModes []corev1.PersistentVolumeAccessMode
	// Claim is zero if the volume is held for none. ClaimUID is empty until it is bound.
	Claim    registry.Ref
	ClaimUID types.UID
	// UniqueName is how a Node's status lists a CSI volume. It is empty for any other.
	UniqueName string
	// AttributesClass names its VolumeAttributesClass, if any.
	AttributesClass string
}

// Reclaimable reports whether losing its claim destroys the volume's data.
func (v *Volume) Reclaimable() bool {
	return v.Reclaim == corev1.PersistentVolumeReclaimDelete || v.Reclaim == corev1.PersistentVolumeReclaimRecycle
}

// ForOneNode reports whether the volume may be attached to only one node at a time.
func (v *Volume) ForOneNode() bool {
	return !slices.Contains(v.AccessModes, corev1.ReadWriteMany) && !slices.Contains(v.AccessModes, corev1.ReadOnlyMany)
}

// HeldFor reports whether the volume belongs to that very claim.
func (v *Volume) HeldFor(claim *Object) bool {
	return v.Claim == claim.Ref && (v.ClaimUID == "" || claim.Opaque() || v.ClaimUID == claim.UID)
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Volume      string
	Phase       corev1.PersistentVolumeClaimPhase
	AccessModes []corev1.PersistentVolumeAccessMode
	// Source is the claim or VolumeSnapshot that it is filled from. It is zero for any other source.
	Source registry.Ref
	// AttributesClasses name the VolumeAttributesClass that it has, and any that it is changing to.
	AttributesClasses []string
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Node, Attacher string
	// Volume is empty for an inline volume.
	Volume   string
	Attached bool
	// Error is the attacher's last failure, if any.
	Error string
}

// NamespaceState is what a Namespace holds beyond its metadata.
type NamespaceState struct {
	Labels labels.Set
	// Finalizers are those of its spec.
	Finalizers []string
	// Failures are the conditions that the namespace controller has set to True, each as "TYPE: MESSAGE".
	Failures []string
	// Errors are the messages of the Failures that report a failed request, rather than content that remains.
	Errors []string
}

// Service is what a Service has been allocated.
type Service struct {
	ExternalName bool
	// Selects is set if a controller keeps its endpoints.
	Selects   bool
	IPs       []string
	NodePorts []int32
}

// Backends are some of a Service's endpoints.
type Backends struct {
	Service   string
	Endpoints []Endpoint
}

// Endpoint is one address behind a Service.
type Endpoint struct {
	// Pod is empty if the address is no pod's.
	Pod string
	// Serving without Ready means that it gets traffic only while no endpoint is ready.
	Ready, Serving bool
}

// APIService is an entry in API discovery.
type APIService struct {
	// Service is nil if the API server serves the group itself.
	Service *registry.Ref
	// Unavailable is the reason, if its Available condition is False.
	Unavailable string
	// CABundle is empty if the API server does not verify the certificate against one.
	CABundle string
}

// Warning is an Event of that type.
type Warning struct {
	About           types.UID
	Reason, Message string
	Count           int32
	Last            time.Time
}

// normalEvent is when any other Event last happened, in Unix seconds.
type normalEvent int64

// heartbeat is a Lease.
type heartbeat struct {
	// renewed is by the holder's clock, and written by the API server's.
	renewed, written time.Time
	duration         time.Duration
}
