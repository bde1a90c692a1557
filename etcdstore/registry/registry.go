// Package registry reads Kubernetes out of etcd: keys to resources, and bytes to objects.
//
// A [Store] is a view of etcd with what is needed to understand it: a [Layout] that maps keys to
// objects and back, and perhaps a [Cipher]. A [Catalog] knows resources by the names that kubectl
// uses. A [Value] is one stored object. It can be read without its Go type, and edited on the wire
// so that fields unknown to this build survive.
//
// Start with [Open], which pins a revision and detects the cluster's prefix. [Layout.Key] gives an object's key, the store's Get
// its bytes, and [Store.Read] a Value. To change one, call [Value.Edit] and then [Store.Seal]: this package never writes.
package registry

import "strings"

// Resource names a kind of object as kubectl does: "pods", "deployments.apps", "clusters.db.example.com".
type Resource string

// The resources that other packages single out.
const (
	APIServices         Resource = "apiservices.apiregistration.k8s.io"
	Claims              Resource = "persistentvolumeclaims"
	ConfigMaps          Resource = "configmaps"
	ControllerRevisions Resource = "controllerrevisions.apps"
	Definitions         Resource = "customresourcedefinitions.apiextensions.k8s.io"
	Endpoints           Resource = "endpoints"
	EndpointSlices      Resource = "endpointslices.discovery.k8s.io"
	Events              Resource = "events"
	IPAddresses         Resource = "ipaddresses.networking.k8s.io"
	Jobs                Resource = "jobs.batch"
	Leases              Resource = "leases.coordination.k8s.io"
	MutatingWebhooks    Resource = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
	Namespaces          Resource = "namespaces"
	Nodes               Resource = "nodes"
	Pods                Resource = "pods"
	ReplicaSets         Resource = "replicasets.apps"
	Secrets             Resource = "secrets"
	ServiceAccounts     Resource = "serviceaccounts"
	Services            Resource = "services"
	SigningRequests     Resource = "certificatesigningrequests.certificates.k8s.io"
	ValidatingWebhooks  Resource = "validatingwebhookconfigurations.admissionregistration.k8s.io"
	VolumeAttachments   Resource = "volumeattachments.storage.k8s.io"
	Volumes             Resource = "persistentvolumes"
)

// Plural is the name without the group.
func (r Resource) Plural() string {
	plural, _, _ := strings.Cut(string(r), ".")
	return plural
}

// Group is empty for the core group, and for a built-in resource that this build does not know.
func (r Resource) Group() string {
	_, group, _ := strings.Cut(string(r), ".")
	return group
}

// Ref is an object's identity as its key gives it.
type Ref struct {
	Resource        Resource
	Namespace, Name string
}

// Path is "NAMESPACE/NAME", or the name alone.
func (r Ref) Path() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// Type describes a resource.
type Type struct {
	Resource Resource
	// Kind and Version are empty if the resource is known only from its keys.
	Kind, Version          string
	Singular               string
	ShortNames, Categories []string
	Namespaced             bool
	// Definition is the CRD of a custom resource.
	Definition *Definition
}
