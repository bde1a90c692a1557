// Package outage finds what makes the API server fail requests: extensions that nothing serves, and values that it cannot list.
package outage

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Outages are the objects that make the API server call something that is not there.
type Outages struct {
	APIServices, Definitions, Configurations []*cluster.Object

	index *cluster.Index
	dead  map[*cluster.Object][]cluster.Webhook
}

// Find looks at every APIService, conversion webhook and admission webhook.
func Find(index *cluster.Index) *Outages {
	x := &Outages{index: index, dead: map[*cluster.Object][]cluster.Webhook{}}
	x.APIServices = cluster.Where(index.All(registry.APIServices), func(o *cluster.Object) bool { return len(x.APIServiceFaults(o)) > 0 })
	x.Definitions = cluster.Where(index.All(registry.Definitions), func(o *cluster.Object) bool {
		d := o.Definition()
		return d != nil && d.ConversionService != nil && x.ServiceFault(*d.ConversionService) != ""
	})
	for _, o := range slices.Concat(index.All(registry.MutatingWebhooks), index.All(registry.ValidatingWebhooks)) {
		if x.dead[o] = x.Webhooks(o); len(x.dead[o]) > 0 {
			x.Configurations = append(x.Configurations, o)
		}
	}
	return x
}

// APIServiceFaults says why an APIService does not answer.
func (x *Outages) APIServiceFaults(o *cluster.Object) (faults []string) {
	api := o.APIService()
	if api == nil || api.Service == nil {
		return nil
	}
	if x.index.Find(*api.Service) == nil {
		faults = append(faults, x.ServiceFault(*api.Service))
	}
	if api.Unavailable != "" {
		faults = append(faults, "the API server marks it unavailable, with "+api.Unavailable)
	}
	return faults
}

// ServiceFault says why nothing answers at a Service. It is empty if something does, or if etcd cannot show.
func (x *Outages) ServiceFault(ref registry.Ref) string {
	service := x.index.Find(ref)
	if service == nil {
		return fmt.Sprintf("its Service %s is gone", ref.Path())
	}
	if service.Opaque() || service.Service().ExternalName {
		return ""
	}
	for _, o := range x.index.BackendsOf(ref) {
		if slices.ContainsFunc(o.Backends().Endpoints, func(e cluster.Endpoint) bool { return e.Ready }) {
			return ""
		}
	}
	if slices.ContainsFunc(x.index.InNamespace(ref.Namespace), func(o *cluster.Object) bool {
		return o.Opaque() && (o.Resource == registry.Endpoints || o.Resource == registry.EndpointSlices)
	}) {
		return ""
	}
	return fmt.Sprintf("its Service %s has no ready endpoint", ref.Path())
}

// Webhooks lists the dead webhooks of a configuration.
func (x *Outages) Webhooks(configuration *cluster.Object) (dead []cluster.Webhook) {
	if admission := configuration.Admission(); admission != nil {
		for _, hook := range admission.Webhooks {
			if x.ServiceFault(hook.Service) != "" {
				dead = append(dead, hook)
			}
		}
	}
	return dead
}

// ConversionOf is the CRD of a custom resource, if its conversion webhook is dead and has something to convert.
func (x *Outages) ConversionOf(o *cluster.Object) *cluster.Object {
	for _, crd := range x.Definitions {
		if crd.Name == string(o.Resource) && len(crd.Definition().Versions) > 1 {
			return crd
		}
	}
	return nil
}

// WebhooksOver lists the configurations that are sure to fail an operation on an object.
func (x *Outages) WebhooksOver(o *cluster.Object, operation admissionv1.OperationType) []*cluster.Object {
	// The API server never calls webhooks about their own configurations.
	if o.Resource == registry.MutatingWebhooks || o.Resource == registry.ValidatingWebhooks {
		return nil
	}
	return cluster.Where(x.Configurations, func(configuration *cluster.Object) bool {
		return slices.ContainsFunc(x.dead[configuration], func(hook cluster.Webhook) bool { return x.intercepts(hook, o, operation) })
	})
}

func (x *Outages) intercepts(hook cluster.Webhook, o *cluster.Object, operation admissionv1.OperationType) bool {
	scope, namespace := admissionv1.ClusterScope, o
	if o.Namespace != "" {
		scope, namespace = admissionv1.NamespacedScope, x.index.Find(cluster.NamespaceRef(o.Namespace))
	}
	if state := namespace.NamespaceState(); hook.Conditional || (state != nil && !hook.Namespaces.Matches(state.Labels)) {
		return false
	}
	if namespace == nil && !hook.Namespaces.Empty() {
		return false // a Namespace that is gone has no labels to select it by
	}
	return slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return covers(rule.Operations, operation) && covers(rule.APIGroups, o.Resource.Group()) &&
			(covers(rule.Resources, o.Resource.Plural()) || slices.Contains(rule.Resources, "*/*")) &&
			(rule.Scope == nil || covers([]admissionv1.ScopeType{*rule.Scope}, scope))
	})
}

func covers[T ~string](patterns []T, name T) bool {
	return slices.Contains(patterns, name) || slices.Contains(patterns, "*")
}

// KeyIsLost reports whether a configuration was tried on an encrypted value, and is sure to lack its key.
func KeyIsLost(o *cluster.Object) bool {
	locked := o.Lock()
	return locked != nil && locked.Cause != nil && locked.Provider != "kms" && !errors.Is(locked.Cause, registry.ErrNoRule)
}

// DroppedVersion is the version that an object is stored in, if its CRD lacks it.
func (x *Outages) DroppedVersion(o *cluster.Object) string {
	definition := x.index.Find(cluster.DefinitionRef(o.Resource)).Definition()
	version := o.APIVersion[strings.LastIndex(o.APIVersion, "/")+1:]
	if definition == nil || o.Fault != nil || slices.Contains(definition.Versions, version) {
		return ""
	}
	return version
}

// BreaksLists reports whether the API server fails every list that includes the object.
func (x *Outages) BreaksLists(o *cluster.Object) bool {
	return o.Is(cluster.Unreadable) || KeyIsLost(o) || x.DroppedVersion(o) != ""
}
