package diagnose

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// deadServices are the objects that make the API server call something that is not there.
type deadServices struct {
	apiServices, definitions, configurations []*cluster.Object
}

func (p *pass) findDeadServices() deadServices {
	configurations := slices.Concat(p.All(registry.MutatingWebhooks), p.All(registry.ValidatingWebhooks))
	return deadServices{
		apiServices:    cluster.Where(p.All(registry.APIServices), func(o *cluster.Object) bool { return len(p.apiServiceFaults(o)) > 0 }),
		configurations: cluster.Where(configurations, func(o *cluster.Object) bool { return len(p.deadWebhooks(o)) > 0 }),
		definitions: cluster.Where(p.All(registry.Definitions), func(o *cluster.Object) bool {
			d := o.Definition()
			return d != nil && d.ConversionService != nil && p.serviceFault(*d.ConversionService) != ""
		}),
	}
}

// serviceFault says why nothing answers at a Service. It is empty if something does, or if etcd cannot show.
func (p *pass) serviceFault(ref registry.Ref) string {
	service := p.Find(ref)
	if service == nil {
		return fmt.Sprintf("its Service %s is gone", ref.Path())
	}
	if service.Opaque() || service.Service().ExternalName {
		return ""
	}
	for _, o := range p.BackendsOf(ref) {
		if slices.ContainsFunc(o.Backends().Endpoints, func(e cluster.Endpoint) bool { return e.Ready }) {
			return ""
		}
	}
	if slices.ContainsFunc(p.InNamespace(ref.Namespace), func(o *cluster.Object) bool {
		return o.Opaque() && (o.Resource == registry.Endpoints || o.Resource == registry.EndpointSlices)
	}) {
		return ""
	}
	return fmt.Sprintf("its Service %s has no ready endpoint", ref.Path())
}

func (p *pass) deadWebhooks(configuration *cluster.Object) (dead []cluster.Webhook) {
	if admission := configuration.Admission(); admission != nil {
		for _, hook := range admission.Webhooks {
			if p.serviceFault(hook.Service) != "" {
				dead = append(dead, hook)
			}
		}
	}
	return dead
}

// deadConversionOf is the CRD of a custom resource, if its conversion webhook is dead and has something to convert.
func (p *pass) deadConversionOf(o *cluster.Object) *cluster.Object {
	for _, crd := range p.dead.definitions {
		if crd.Name == string(o.Resource) && len(crd.Definition().Versions) > 1 {
			return crd
		}
	}
	return nil
}

// deadWebhooksOver lists the configurations that are sure to fail an operation on an object.
func (p *pass) deadWebhooksOver(o *cluster.Object, operation admissionv1.OperationType) []*cluster.Object {
	// The API server never calls webhooks about their own configurations.
	if o.Resource == registry.MutatingWebhooks || o.Resource == registry.ValidatingWebhooks {
		return nil
	}
	return cluster.Where(p.dead.configurations, func(configuration *cluster.Object) bool {
		return slices.ContainsFunc(p.deadWebhooks(configuration), func(hook cluster.Webhook) bool { return p.intercepts(hook, o, operation) })
	})
}

func (p *pass) intercepts(hook cluster.Webhook, o *cluster.Object, operation admissionv1.OperationType) bool {
	scope, namespace := admissionv1.ClusterScope, o
	if o.Namespace != "" {
		scope, namespace = admissionv1.NamespacedScope, p.Find(cluster.NamespaceRef(o.Namespace))
	}
	if state := namespace.NamespaceState(); hook.Conditional || (state != nil && !hook.Namespaces.Matches(state.Labels)) {
		return false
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

func healServiceFix(service registry.Ref) Fix {
	return apiFix("None. Shows what should be serving it. If that can be started or installed again, that is the whole fix.",
		"get", "services,pods", "-n", service.Namespace)
}
