package cluster

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Resources whose objects are tied to others by something other than an owner reference.
const (
	StatefulSets     registry.Resource = "statefulsets.apps"
	DeviceClaims     registry.Resource = "resourceclaims.resource.k8s.io"
	Snapshots        registry.Resource = "volumesnapshots.snapshot.storage.k8s.io"
	SnapshotContents registry.Resource = "volumesnapshotcontents.snapshot.storage.k8s.io"
	// GroupSnapshots are VolumeGroupSnapshots, and GroupSnapshotContents their contents.
	GroupSnapshots        registry.Resource = "volumegroupsnapshots.groupsnapshot.storage.k8s.io"
	GroupSnapshotContents registry.Resource = "volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io"
	// AttributesClasses are VolumeAttributesClasses.
	AttributesClasses registry.Resource = "volumeattributesclasses.storage.k8s.io"
)

// Token is a Secret that holds a ServiceAccount's token.
type Token struct {
	Account string
	// AccountUID is empty until the token controller has filled the Secret in.
	AccountUID types.UID
}

// Token reads a Secret of the type kubernetes.io/service-account-token.
func (o *Object) Token() *Token { return detailOf[Token](o) }

// Account names the ServiceAccount of a Secret that is a [Token].
func (o *Object) Account() registry.Ref {
	return registry.Ref{Resource: registry.ServiceAccounts, Namespace: o.Namespace, Name: o.Token().Account}
}

// secretTypeMask spares a copy of every Secret's data.
var secretTypeMask = registry.Mask{3: registry.Whole}

func tokenOf(value registry.Value) (*Token, error) {
	var secret corev1.Secret
	if err := value.Project(secretTypeMask).Into(&secret); err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil, err
	}
	meta, err := value.ObjectMeta()
	return &Token{meta.Annotations[corev1.ServiceAccountNameKey], types.UID(meta.Annotations[corev1.ServiceAccountUIDKey])}, err
}

// StatefulSet is what decides which of a StatefulSet's pods and claims stay.
type StatefulSet struct {
	// Its pods have the ordinals from First up to, but not including, First+Replicas.
	First, Replicas int
	// Pods is how many pods its status counts.
	Pods int
	// Parallel is set if it removes its pods all at once, and not from the last one down.
	Parallel bool
	// ClaimTemplates are the names of its volumeClaimTemplates.
	ClaimTemplates []string
	// DeletesClaims is set by the retention policy whenScaled: Delete.
	DeletesClaims bool
}

// StatefulSet reads a StatefulSet.
func (o *Object) StatefulSet() *StatefulSet { return detailOf[StatefulSet](o) }

func statefulSetOf(s *appsv1.StatefulSet) *StatefulSet {
	set := &StatefulSet{
		Replicas: int(ptr.Deref(s.Spec.Replicas, 1)), Pods: int(s.Status.Replicas), Parallel: s.Spec.PodManagementPolicy == appsv1.ParallelPodManagement,
	}
	if s.Spec.Ordinals != nil {
		set.First = int(s.Spec.Ordinals.Start)
	}
	if policy := s.Spec.PersistentVolumeClaimRetentionPolicy; policy != nil {
		set.DeletesClaims = policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	}
	for _, template := range s.Spec.VolumeClaimTemplates {
		set.ClaimTemplates = append(set.ClaimTemplates, template.Name)
	}
	return set
}

// DeviceClaim is a ResourceClaim.
type DeviceClaim struct {
	// ReservedFor lists the UIDs of the pods that may use its devices.
	ReservedFor []types.UID
	// Devices are those that it has to itself, each as DRIVER/POOL/DEVICE.
	Devices []string
}

// DeviceClaim reads a ResourceClaim, unless it is stored in an alpha version: those number their fields differently.
func (o *Object) DeviceClaim() *DeviceClaim { return detailOf[DeviceClaim](o) }

// deviceClaimMask is status.{allocation.devices.results,reservedFor}.
var deviceClaimMask = registry.Mask{3: {1: {1: {1: registry.Whole}}, 2: registry.Whole}}

func deviceClaimOf(value registry.Value) (*DeviceClaim, error) {
	if strings.Contains(value.APIVersion, "alpha") {
		return nil, nil
	}
	return decodeAs(value.Project(deviceClaimMask), func(c *resourcev1.ResourceClaim) *DeviceClaim {
		var claim DeviceClaim
		for _, consumer := range c.Status.ReservedFor {
			claim.ReservedFor = append(claim.ReservedFor, consumer.UID)
		}
		if c.Status.Allocation != nil {
			claim.Devices = exclusiveDevices(c.Status.Allocation.Devices.Results)
		}
		return &claim
	})
}

// exclusiveDevices leaves out what several claims may hold at once: a share of a device, and an administrator's access to one.
func exclusiveDevices(results []resourcev1.DeviceRequestAllocationResult) (devices []string) {
	for _, result := range results {
		if result.ShareID == nil && !ptr.Deref(result.AdminAccess, false) {
			devices = append(devices, result.Driver+"/"+result.Pool+"/"+result.Device)
		}
	}
	return devices
}
