// Package generated tells the objects that Kubernetes makes by itself from those that someone wrote.
package generated

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Transient says why an object is not worth bringing back, or "" if it is. An old copy of a transient object would carry an
// expired lease or a stale status.
func Transient(index *cluster.Index, o *cluster.Object) string {
	switch o.Resource {
	case registry.Events:
		return "Events expire"
	case registry.Pods:
		if o.Controller() != nil {
			return "its controller makes a new pod"
		}
	case registry.VolumeAttachments:
		return "attachments are made again when a pod needs them"
	case registry.EndpointSlices:
		if len(o.Owners) > 0 {
			return "a controller makes the endpoints again"
		}
	case registry.Endpoints:
		// Endpoints for a Service with no selector were written by someone, and nothing else has them.
		if service := index.Find(registry.Ref{Resource: registry.Services, Namespace: o.Namespace, Name: o.Name}).Service(); service != nil && service.Selects {
			return "a controller makes the endpoints again"
		}
	}
	return ""
}

// controllerKinds are the kinds whose own controllers make objects of a resource.
var controllerKinds = map[registry.Resource]map[string]bool{
	"replicasets.apps":           {"Deployment": true},
	"jobs.batch":                 {"CronJob": true},
	registry.ControllerRevisions: {"StatefulSet": true, "DaemonSet": true},
}

// IsRootCA is true of the copy of the cluster's CA that every namespace gets.
func IsRootCA(o *cluster.Object) bool {
	return o.Resource == registry.ConfigMaps && o.Name == "kube-root-ca.crt"
}

// IsDefaultAccount is true of the ServiceAccount that every namespace gets, whether or not someone has added to it.
func IsDefaultAccount(o *cluster.Object) bool {
	return o.Resource == registry.ServiceAccounts && o.Name == "default"
}

// Anew says why Kubernetes would make an object again by itself, for a new namespace or a new owner, or "" if it would not. That
// includes everything that is [Transient].
func Anew(ctx context.Context, index *cluster.Index, o *cluster.Object) string {
	switch controller := o.Controller(); {
	case IsRootCA(o) || (IsDefaultAccount(o) && isUntouched(ctx, index, o)):
		return "every namespace gets its own"
	case o.Token() != nil && isListedToken(ctx, index, o):
		return "a ServiceAccount gets tokens of its own"
	case controller != nil && controllerKinds[o.Resource][controller.Kind]:
		return "its controller makes a new one"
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
