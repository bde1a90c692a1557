package cluster

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// InNamespace lists every object in a namespace, whether or not the Namespace exists.
func (x *Index) InNamespace(name string) []*Object { return x.inNamespace[name] }

// Content is [Index.InNamespace] without the Events, which expire by themselves.
func (x *Index) Content(name string) []*Object {
	return slices.DeleteFunc(slices.Clone(x.inNamespace[name]), func(o *Object) bool { return o.Resource == registry.Events })
}

// Inside lists what a Namespace or CRD contains, whether or not it exists. Nothing else contains anything.
func (x *Index) Inside(ref registry.Ref) []*Object {
	switch resource := registry.Resource(ref.Name); {
	case ref.Resource == registry.Namespaces:
		return x.InNamespace(ref.Name)
	case ref.Resource == registry.Definitions && x.IsCustom(resource):
		return x.All(resource)
	}
	return nil
}

// IsCustom reports whether a resource needs a CRD: no API server defines it.
func (x *Index) IsCustom(resource registry.Resource) bool {
	if x.Catalog.Builtin(resource) || resource.Group() == "" {
		return false
	}
	return !x.aggregated[resource.Group()] || x.Find(DefinitionRef(resource)) != nil
}

// MissingNamespaces lists the namespaces that have content but no Namespace object.
func (x *Index) MissingNamespaces() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(x.inNamespace)), func(name string) bool {
		return x.Find(NamespaceRef(name)) != nil || len(x.Content(name)) == 0
	})
}

// MissingDefinitions lists the custom resources that have objects but no CRD.
func (x *Index) MissingDefinitions() []registry.Resource {
	return slices.DeleteFunc(x.Resources(), func(resource registry.Resource) bool {
		return !x.IsCustom(resource) || x.Find(DefinitionRef(resource)) != nil
	})
}

// Dependents lists the objects that name uid as an owner.
func (x *Index) Dependents(uid types.UID) []*Object {
	if uid == "" {
		return nil
	}
	return x.dependents[uid]
}

// OwnerRef says where o's owner would be. It reports false if the kind is unknown, or cannot own o.
func (x *Index) OwnerRef(o *Object, owner registry.Owner) (registry.Ref, bool) {
	t := x.Catalog.ForKind(owner.APIVersion, owner.Kind)
	if t == nil || (t.Namespaced && o.Namespace == "") {
		return registry.Ref{}, false
	}
	ref := registry.Ref{Resource: t.Resource, Name: owner.Name}
	if t.Namespaced {
		ref.Namespace = o.Namespace
	}
	return ref, true
}

// Owner finds one of o's owners. If found is nil, gone says whether the owner has surely been deleted.
// It is false for an owner that this etcd would not hold anyway, such as one that an aggregated API serves.
func (x *Index) Owner(o *Object, owner registry.Owner) (found *Object, gone bool) {
	ref, known := x.OwnerRef(o, owner)
	if known {
		found = x.Find(ref)
		if found != nil && (found.Opaque() || found.UID == owner.UID) {
			return found, false
		}
		return nil, found != nil || x.Catalog.Builtin(ref.Resource) || x.IsCustom(ref.Resource)
	}
	return nil, x.Catalog.ForKind(owner.APIVersion, owner.Kind) == nil && x.KindIsGone(owner.APIVersion, owner.Kind)
}

// JobOf finds the Job that controls a pod, or nil.
func (x *Index) JobOf(pod *Object) *Object {
	owner := pod.Controller()
	if owner == nil || owner.Kind != "Job" || owner.APIVersion != "batch/v1" {
		return nil
	}
	job, _ := x.Owner(pod, *owner)
	return job
}

// MainOwner gives o's controller, or else its first owner. ref is zero if there is none, or it is gone.
// owner is nil unless etcd holds it.
func (x *Index) MainOwner(o *Object) (ref registry.Owner, owner *Object) {
	if o == nil || len(o.Owners) == 0 {
		return registry.Owner{}, nil
	}
	ref = *cmp.Or(o.Controller(), &o.Owners[0])
	owner, gone := x.Owner(o, ref)
	if gone {
		return registry.Owner{}, nil
	}
	return ref, owner
}

// OwnerChain follows [Index.MainOwner] from o upwards. The last may be one that etcd does not hold.
func (x *Index) OwnerChain(o *Object) []registry.Owner {
	var chain []registry.Owner
	seen := map[registry.Owner]bool{}
	for ref, owner := x.MainOwner(o); ref != (registry.Owner{}) && !seen[ref]; ref, owner = x.MainOwner(owner) {
		chain = append(chain, ref)
		seen[ref] = true
	}
	return chain
}

// PodsOn lists the pods that are bound to a node, whether or not it exists.
func (x *Index) PodsOn(node string) []*Object { return x.usersOf(NodeRef(node), registry.Pods) }

// AttachmentsOn lists a node's VolumeAttachments.
func (x *Index) AttachmentsOn(node string) []*Object {
	return x.usersOf(NodeRef(node), registry.VolumeAttachments)
}

// AttachmentsOf lists a volume's VolumeAttachments.
func (x *Index) AttachmentsOf(volume string) []*Object { return x.users[VolumeRef(volume)] }

// PodsUsing lists the pods that mount a claim, finished ones too.
func (x *Index) PodsUsing(claim registry.Ref) []*Object { return x.users[claim] }

// BackendsOf lists a Service's EndpointSlices and its Endpoints.
func (x *Index) BackendsOf(service registry.Ref) []*Object { return x.users[service] }

func (x *Index) usersOf(ref registry.Ref, resource registry.Resource) []*Object {
	return slices.DeleteFunc(slices.Clone(x.users[ref]), func(o *Object) bool { return o.Resource != resource })
}

// VolumeOf finds the volume that is bound to a claim, or nil. It looks from both sides, as either may be unreadable.
func (x *Index) VolumeOf(claim *Object) *Object {
	if c := claim.Claim(); c != nil && c.Volume != "" {
		if pv := x.Find(VolumeRef(c.Volume)); pv != nil && (pv.Opaque() || pv.Volume().HeldFor(claim)) {
			return pv
		}
	}
	for _, pv := range x.heldFor[claim.Ref] {
		if pv.Volume().HeldFor(claim) {
			return pv
		}
	}
	return nil
}

// ClaimOf finds the claim that a volume is bound to, or nil.
func (x *Index) ClaimOf(pv *Object) *Object {
	volume := pv.Volume()
	if volume == nil {
		for _, claim := range x.All(registry.Claims) {
			if c := claim.Claim(); c != nil && c.Volume == pv.Name {
				return claim
			}
		}
		return nil
	}
	if claim := x.Find(volume.Claim); claim != nil && volume.HeldFor(claim) {
		return claim
	}
	return nil
}

// Warnings lists the Warning events about an object, newest first.
func (x *Index) Warnings(o *Object) []*Warning {
	if o.UID == "" {
		return nil
	}
	return slices.SortedStableFunc(slices.Values(x.warnings[o.UID]), func(a, b *Warning) int { return b.Last.Compare(a.Last) })
}
