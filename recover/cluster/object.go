package cluster

import (
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Object is one key, with the few fields that checks and guards need. It is never modified once indexed.
type Object struct {
	Key string
	// Ref comes from the key. It is zero for a key that is no API object.
	registry.Ref
	CreateRevision, ModRevision int64
	Lease                       int64
	Size                        int

	APIVersion, Kind string
	UID              types.UID
	Owners           []registry.Owner
	Finalizers       []string
	// Deletion is nil unless the object is being deleted.
	Deletion *Deletion
	// Fault is nil if the value was read.
	Fault *Fault
	// Misfiled is the identity inside the value, if that is not the key's.
	Misfiled *registry.Ref
	// Untyped is set for protobuf that this build has no type for. Only its metadata was validated.
	Untyped bool

	created int64
	outline registry.Outline
	// detail is one of the types in detail.go, chosen by the resource.
	detail any
}

// Deletion is what the API server records when an object cannot go at once.
type Deletion struct {
	// Deadline is the deletionTimestamp, which already includes a pod's grace period.
	Deadline time.Time
	Grace    time.Duration
	// Managers names the client that set each finalizer, where managedFields tell.
	Managers map[string]string
	// PreStop lists a pod's containers that have a preStop hook.
	PreStop []string
	// Exited is set if the status of each of a pod's containers says that it has terminated.
	Exited bool
	// Volumes is what a pod's kubelet has to unmount.
	Volumes Volumes
}

// FaultKind is why a value was not read.
type FaultKind int

const (
	// Locked is encrypted, and was not opened.
	Locked FaultKind = iota + 1
	// Unreadable is damaged: the API server could not decode it either.
	Unreadable
	// Foreign is in no known encoding, at a key of no known resource. It may be fine.
	Foreign
)

// Fault is a value that could not be read.
type Fault struct {
	Kind FaultKind
	Err  error
	// LastGood is the newest kept revision at which an unreadable value could be read, or 0.
	// If it is set, the object's other fields come from that revision.
	LastGood int64
}

// IsAPIObject is false for keys such as ranges/serviceips.
func (o *Object) IsAPIObject() bool { return o.Resource != "" }

// Opaque reports whether nothing is known of an API object but its key.
func (o *Object) Opaque() bool { return o.Fault != nil && o.Fault.LastGood == 0 }

// Is reports whether the value has a fault of that kind.
func (o *Object) Is(kind FaultKind) bool { return o.Fault != nil && o.Fault.Kind == kind }

// Lock says how a value that was not opened is encrypted. It is nil for any other.
func (o *Object) Lock() *registry.LockedError {
	if o.Fault == nil {
		return nil
	}
	locked, _ := errors.AsType[*registry.LockedError](o.Fault.Err)
	return locked
}

// Created is the creationTimestamp.
func (o *Object) Created() time.Time { return time.Unix(o.created, 0).UTC() }

// HasFinalizer looks in metadata.finalizers.
func (o *Object) HasFinalizer(name string) bool { return slices.Contains(o.Finalizers, name) }

// Controller is the owner that manages the object, or nil.
func (o *Object) Controller() *registry.Owner {
	if i := slices.IndexFunc(o.Owners, func(owner registry.Owner) bool { return owner.Controller }); i >= 0 {
		return &o.Owners[i]
	}
	return nil
}

// InStatefulSet reports whether a pod has an identity that at most one process may hold.
// Operators that fork the StatefulSet keep its kind.
func (o *Object) InStatefulSet() bool {
	controller := o.Controller()
	return controller != nil && controller.Kind == "StatefulSet"
}

// detailOf is nil for an object that is absent, opaque or of another resource.
func detailOf[T any](o *Object) *T {
	if o == nil {
		return nil
	}
	detail, _ := o.detail.(*T)
	return detail
}

// Pod is nil unless o is a pod that could be read. The methods below work alike, and all accept a nil object.
func (o *Object) Pod() *registry.PodSummary { return detailOf[registry.PodSummary](o) }

// Node reads a Node.
func (o *Object) Node() *Node { return detailOf[Node](o) }

// Volume reads a PersistentVolume.
func (o *Object) Volume() *Volume { return detailOf[Volume](o) }

// Claim reads a PersistentVolumeClaim.
func (o *Object) Claim() *Claim { return detailOf[Claim](o) }

// Attachment reads a VolumeAttachment.
func (o *Object) Attachment() *Attachment { return detailOf[Attachment](o) }

// NamespaceState reads a Namespace.
func (o *Object) NamespaceState() *NamespaceState { return detailOf[NamespaceState](o) }

// Service reads a Service.
func (o *Object) Service() *Service { return detailOf[Service](o) }

// Backends reads an EndpointSlice or an Endpoints.
func (o *Object) Backends() *Backends { return detailOf[Backends](o) }

// Definition reads a CustomResourceDefinition.
func (o *Object) Definition() *registry.Definition { return detailOf[registry.Definition](o) }

// APIService reads an APIService.
func (o *Object) APIService() *APIService { return detailOf[APIService](o) }

// Admission reads a mutating or validating webhook configuration.
func (o *Object) Admission() *Admission { return detailOf[Admission](o) }

// Renewed is when a Lease was last renewed, by its holder's clock. It is zero for any other object.
func (o *Object) Renewed() time.Time {
	if beat := detailOf[heartbeat](o); beat != nil {
		return beat.renewed
	}
	return time.Time{}
}

// Outline is the field names and types of a custom resource. It is empty for any other object.
func (o *Object) Outline() registry.Outline { return o.outline }

// Version is the version that the object is stored in, without the group.
func (o *Object) Version() string { return o.APIVersion[strings.LastIndex(o.APIVersion, "/")+1:] }

// LastHappened is when an Event last happened, or else when the object was created.
func (o *Object) LastHappened() time.Time {
	switch detail := o.detail.(type) {
	case *Warning:
		return latest(o.Created(), detail.Last)
	case normalEvent:
		return latest(o.Created(), time.Unix(int64(detail), 0))
	}
	return o.Created()
}

// Where lists the objects that keep accepts.
func Where(objects []*Object, keep func(*Object) bool) (kept []*Object) {
	for _, o := range objects {
		if keep(o) {
			kept = append(kept, o)
		}
	}
	return kept
}
