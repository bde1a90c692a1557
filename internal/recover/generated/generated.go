// Package generated holds what Kubernetes makes by itself: which objects, in this file, and which fields, in fields.go.
//
// Its three questions about an object are ever narrower. [Routine] objects come and go in the ordinary work of a cluster. Of those,
// some are made [Anew] wherever they are needed. Of those, some are [Transient]: an old copy does harm.
package generated

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// worth is how little an old copy of a generated object is worth. Each level includes those before it.
type worth int

const (
	routine worth = iota + 1
	madeAnew
	transient
)

// origin says how the objects of one resource come about.
type origin struct {
	worth worth
	why   string
	// controlled limits it to the objects that have a controller.
	controlled bool
	// makers, if set, are Kubernetes' own controllers of the resource. What any other controller makes is no more than routine.
	makers []string
}

const (
	byItsController = "its controller makes a new one"
	endpointsAgain  = "a controller makes the endpoints again"
)

// origins lacks Endpoints, which have no owner: see [KeptEndpoints].
var origins = map[registry.Resource]origin{
	registry.Events:            {worth: transient, why: "Events expire"},
	registry.VolumeAttachments: {worth: transient, why: "attachments are made again when a pod needs them"},
	registry.Leases:            {worth: madeAnew, why: "its holder makes a new one"},
	registry.IPAddresses:       {worth: routine},
	registry.SigningRequests:   {worth: routine},

	registry.Pods:                {worth: transient, controlled: true, why: "its controller makes a new pod"},
	registry.EndpointSlices:      {worth: transient, controlled: true, why: endpointsAgain},
	registry.ReplicaSets:         {worth: madeAnew, controlled: true, why: byItsController, makers: []string{"Deployment"}},
	registry.Jobs:                {worth: madeAnew, controlled: true, why: byItsController, makers: []string{"CronJob"}},
	registry.ControllerRevisions: {worth: madeAnew, controlled: true, why: byItsController, makers: []string{"StatefulSet", "DaemonSet"}},
}

// originOf is the zero origin for an object that someone wrote.
func originOf(resource registry.Resource, owners []registry.Owner) origin {
	found := origins[resource]
	if !found.controlled {
		return found
	}
	controller := slices.IndexFunc(owners, func(owner registry.Owner) bool { return owner.Controller })
	if controller < 0 {
		return origin{}
	}
	if found.makers != nil && !slices.Contains(found.makers, owners[controller].Kind) {
		return origin{worth: routine}
	}
	return found
}

// Routine is true of what Kubernetes and its controllers make and retire in their ordinary work. With no owners, it tells whether
// that holds for every object of the resource.
func Routine(resource registry.Resource, owners []registry.Owner) bool {
	return originOf(resource, owners).worth >= routine
}

// Why says why every object of a resource is made anew, or "" if that is not so.
func Why(resource registry.Resource) string { return originOf(resource, nil).why }

// ServiceOf is the Service that some Endpoints belong to.
func ServiceOf(endpoints registry.Ref) registry.Ref {
	return registry.Ref{Resource: registry.Services, Namespace: endpoints.Namespace, Name: endpoints.Name}
}

// KeptEndpoints reports whether a controller keeps the Endpoints of a Service, which may be nil. Those of a Service with no
// selector were written by someone, and nothing else has them.
func KeptEndpoints(service *cluster.Object) bool {
	return service.Service() != nil && service.Service().Selects
}

// OfAPIServer is true of the Service by which the API server publishes itself, and of its endpoints.
func OfAPIServer(ref registry.Ref) bool {
	published := []registry.Resource{registry.Services, registry.Endpoints, registry.EndpointSlices}
	return ref.Namespace == "default" && ref.Name == "kubernetes" && slices.Contains(published, ref.Resource)
}

// InEveryNamespace is true of the objects that controllers put in every namespace.
func InEveryNamespace(ref registry.Ref) bool {
	return ref.Resource == registry.ConfigMaps && ref.Name == "kube-root-ca.crt" ||
		ref.Resource == registry.ServiceAccounts && ref.Name == "default"
}

// IsRootCA is true of the copy of the cluster's CA that every namespace gets.
func IsRootCA(o *cluster.Object) bool {
	return o.Resource == registry.ConfigMaps && InEveryNamespace(o.Ref)
}

// IsDefaultAccount is true of the ServiceAccount that every namespace gets, whether or not someone has added to it.
func IsDefaultAccount(o *cluster.Object) bool {
	return o.Resource == registry.ServiceAccounts && InEveryNamespace(o.Ref)
}

// Transient says why an object is not worth bringing back, or "" if it is. An old copy of a transient object would carry an
// expired lease or a stale status.
func Transient(index *cluster.Index, o *cluster.Object) string {
	if o.Resource == registry.Endpoints && KeptEndpoints(index.Find(ServiceOf(o.Ref))) {
		return endpointsAgain
	}
	if found := originOf(o.Resource, o.Owners); found.worth == transient {
		return found.why
	}
	return ""
}

// Anew says why Kubernetes would make an object again by itself, for a new namespace or a new owner, or "" if it would not. That
// includes everything that is [Transient].
func Anew(ctx context.Context, index *cluster.Index, o *cluster.Object) string {
	switch found := originOf(o.Resource, o.Owners); {
	case found.worth >= madeAnew:
		return found.why
	case IsRootCA(o), IsDefaultAccount(o) && isUntouched(ctx, index, o):
		return "every namespace gets its own"
	case o.Token() != nil && isListedToken(ctx, index, o):
		return "a ServiceAccount gets tokens of its own"
	case OfAPIServer(o.Ref):
		return "the API server makes its own"
	}
	return Transient(index, o)
}

// account reads a ServiceAccount. It gives nil for one that is absent or cannot be read.
func account(ctx context.Context, index *cluster.Index, namespace, name string) *corev1.ServiceAccount {
	kv, _ := index.Store.Get(ctx, index.Key(registry.Ref{Resource: registry.ServiceAccounts, Namespace: namespace, Name: name}))
	if kv == nil {
		return nil
	}
	var account corev1.ServiceAccount
	if value, err := index.Store.Read(ctx, *kv); err != nil || value.Into(&account) != nil {
		return nil
	}
	return &account
}

// isUntouched reports whether a ServiceAccount holds only what Kubernetes put there.
func isUntouched(ctx context.Context, index *cluster.Index, o *cluster.Object) bool {
	a := account(ctx, index, o.Namespace, o.Name)
	if a == nil || len(a.Labels)+len(a.Annotations)+len(a.ImagePullSecrets) > 0 || a.AutomountServiceAccountToken != nil {
		return false
	}
	for _, secret := range a.Secrets {
		if !IsToken(index, o.Namespace, secret.Name) {
			return false
		}
	}
	return true
}

// IsToken reports whether a Secret of that name holds a ServiceAccount's token.
func IsToken(index *cluster.Index, namespace, name string) bool {
	return index.Find(registry.Ref{Resource: registry.Secrets, Namespace: namespace, Name: name}).Token() != nil
}

// isListedToken is true of the token that Kubernetes made for each account before 1.24, and listed in it.
func isListedToken(ctx context.Context, index *cluster.Index, o *cluster.Object) bool {
	if a := account(ctx, index, o.Namespace, o.Token().Account); a != nil {
		for _, secret := range a.Secrets {
			if secret.Name == o.Name {
				return true
			}
		}
	}
	return false
}
