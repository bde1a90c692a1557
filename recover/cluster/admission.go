package cluster

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// The resources of admission policies.
const (
	ValidatingPolicies registry.Resource = "validatingadmissionpolicies.admissionregistration.k8s.io"
	ValidatingBindings registry.Resource = "validatingadmissionpolicybindings.admissionregistration.k8s.io"
	MutatingPolicies   registry.Resource = "mutatingadmissionpolicies.admissionregistration.k8s.io"
	MutatingBindings   registry.Resource = "mutatingadmissionpolicybindings.admissionregistration.k8s.io"
)

// Admission is a mutating or validating webhook configuration.
type Admission struct {
	// Webhooks are those that fail closed and are served by a Service.
	Webhooks []Webhook
	// All has every webhook, with the fields that both kinds share.
	All []admissionv1.ValidatingWebhook
}

// Webhook is one admission webhook.
type Webhook struct {
	Name string
	// Position is its index in the configuration.
	Position   int
	Service    registry.Ref
	Rules      []admissionv1.RuleWithOperations
	Namespaces labels.Selector
	// Conditional is set if it also selects by an object's labels or content.
	Conditional bool
}

// Policy is what decides which requests a mutating or validating admission policy sees.
type Policy struct {
	Match      admissionv1.MatchResources
	Conditions []admissionv1.MatchCondition
	FailsOpen  bool
	// Parameters is nil if it takes none.
	Parameters *admissionv1.ParamKind
}

// PolicyBinding is the binding of a mutating or validating admission policy. A policy without one has no effect.
type PolicyBinding struct {
	Policy     registry.Ref
	Match      admissionv1.MatchResources
	Parameters *admissionv1.ParamRef
	// Enforces is false if a failed validation is only warned of or audited.
	Enforces bool
}

// Policy reads an admission policy.
func (o *Object) Policy() *Policy { return detailOf[Policy](o) }

// PolicyBinding reads an admission policy's binding.
func (o *Object) PolicyBinding() *PolicyBinding { return detailOf[PolicyBinding](o) }

// Admitters lists the webhook configurations and policy bindings, in the order in which the API server runs them.
func (x *Index) Admitters() []*Object {
	return slices.Concat(x.All(MutatingBindings), x.All(registry.MutatingWebhooks), x.All(ValidatingBindings), x.All(registry.ValidatingWebhooks))
}

// ParametersOf lists the objects of the kind that a binding's policy takes its parameters from.
func (x *Index) ParametersOf(binding *PolicyBinding) []*Object {
	if policy := x.Find(binding.Policy).Policy(); policy != nil && policy.Parameters != nil {
		if t := x.Catalog.ForKind(policy.Parameters.APIVersion, policy.Parameters.Kind); t != nil {
			return x.All(t.Resource)
		}
	}
	return nil
}

// selectsByContent reports whether a webhook configuration or policy binding has an object selector or match conditions.
// To match a request against those takes the object's value, and not only its key.
func (x *Index) selectsByContent(admitter *Object) bool {
	selects := func(selector *metav1.LabelSelector) bool { return !selectorOf(selector).Empty() }
	if binding := admitter.PolicyBinding(); binding != nil {
		policy := x.Find(binding.Policy).Policy()
		return policy != nil && (len(policy.Conditions) > 0 || selects(policy.Match.ObjectSelector) || selects(binding.Match.ObjectSelector))
	}
	return admitter.Admission() != nil && slices.ContainsFunc(admitter.Admission().All, func(hook admissionv1.ValidatingWebhook) bool {
		return len(hook.MatchConditions) > 0 || selects(hook.ObjectSelector)
	})
}

func policyOf(match *admissionv1.MatchResources, conditions []admissionv1.MatchCondition, failure *admissionv1.FailurePolicyType, parameters *admissionv1.ParamKind) *Policy {
	return &Policy{ptr.Deref(match, admissionv1.MatchResources{}), conditions, ptr.Deref(failure, admissionv1.Fail) == admissionv1.Ignore, parameters}
}

func validatingPolicyOf(p *admissionv1.ValidatingAdmissionPolicy) *Policy {
	return policyOf(p.Spec.MatchConstraints, p.Spec.MatchConditions, p.Spec.FailurePolicy, p.Spec.ParamKind)
}

func mutatingPolicyOf(p *admissionv1.MutatingAdmissionPolicy) *Policy {
	return policyOf(p.Spec.MatchConstraints, p.Spec.MatchConditions, p.Spec.FailurePolicy, p.Spec.ParamKind)
}

func validatingBindingOf(b *admissionv1.ValidatingAdmissionPolicyBinding) *PolicyBinding {
	return &PolicyBinding{
		registry.Ref{Resource: ValidatingPolicies, Name: b.Spec.PolicyName}, ptr.Deref(b.Spec.MatchResources, admissionv1.MatchResources{}),
		b.Spec.ParamRef, slices.Contains(b.Spec.ValidationActions, admissionv1.Deny),
	}
}

func mutatingBindingOf(b *admissionv1.MutatingAdmissionPolicyBinding) *PolicyBinding {
	return &PolicyBinding{
		registry.Ref{Resource: MutatingPolicies, Name: b.Spec.PolicyName}, ptr.Deref(b.Spec.MatchResources, admissionv1.MatchResources{}), b.Spec.ParamRef, true,
	}
}

func validatingOf(config *admissionv1.ValidatingWebhookConfiguration) *Admission {
	admission := Admission{All: config.Webhooks}
	for i, hook := range config.Webhooks {
		if s := hook.ClientConfig.Service; s != nil && ptr.Deref(hook.FailurePolicy, admissionv1.Fail) == admissionv1.Fail {
			admission.Webhooks = append(admission.Webhooks, Webhook{
				Name: hook.Name, Position: i, Service: registry.Ref{Resource: registry.Services, Namespace: s.Namespace, Name: s.Name},
				Rules: hook.Rules, Namespaces: selectorOf(hook.NamespaceSelector),
				Conditional: len(hook.MatchConditions) > 0 || !selectorOf(hook.ObjectSelector).Empty(),
			})
		}
	}
	return &admission
}

func mutatingOf(config *admissionv1.MutatingWebhookConfiguration) *Admission {
	var alike admissionv1.ValidatingWebhookConfiguration
	for _, hook := range config.Webhooks {
		alike.Webhooks = append(alike.Webhooks, admissionv1.ValidatingWebhook{
			Name: hook.Name, ClientConfig: hook.ClientConfig, Rules: hook.Rules, FailurePolicy: hook.FailurePolicy, MatchPolicy: hook.MatchPolicy,
			NamespaceSelector: hook.NamespaceSelector, ObjectSelector: hook.ObjectSelector, MatchConditions: hook.MatchConditions,
		})
	}
	return validatingOf(&alike)
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}
