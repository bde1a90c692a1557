package outage

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Hook is an admission webhook, or an admission policy with one of its bindings.
type Hook struct {
	// Admitter is the webhook configuration or the binding.
	Admitter *cluster.Object
	// Name is the webhook's or the policy's.
	Name string
	// Webhook is nil for a policy. Position is its index in the configuration.
	Webhook  *admissionv1.ValidatingWebhook
	Position int
	// Fault says why it fails every request that it matches. It is empty if it fails open.
	Fault string
	// BadCA is set if the fault lies in the caBundle.
	BadCA bool

	criteria   []*criteria
	conditions []admissionv1.MatchCondition
	compiled   matchconditions.Matcher
	failsOpen  bool
}

func (h *Hook) String() string {
	if h.Webhook == nil {
		return "admission policy " + h.Name
	}
	return "webhook " + h.Name
}

// Mutates reports whether the hook may change objects.
func (h *Hook) Mutates() bool {
	return h.Admitter.Resource == registry.MutatingWebhooks || h.Admitter.Resource == cluster.MutatingBindings
}

// Service is nil unless the hook is a webhook behind one.
func (h *Hook) Service() *registry.Ref {
	if h.Webhook == nil || h.Webhook.ClientConfig.Service == nil {
		return nil
	}
	service := h.Webhook.ClientConfig.Service
	return &registry.Ref{Resource: registry.Services, Namespace: service.Namespace, Name: service.Name}
}

// isQuotedIn reports whether an error message of the API server names this hook as what refused a request.
func (h *Hook) isQuotedIn(message string) bool {
	if h.Webhook != nil {
		// If the webhook fails open now, a message about a failed call must date from before it was set to, and does not count.
		return strings.Contains(message, `admission webhook "`+h.Name+`"`) || (!h.failsOpen && strings.Contains(message, `webhook "`+h.Name+`"`))
	}
	return strings.Contains(message, "olicy '"+h.Name+"' with binding '"+h.Admitter.Name+"'") || strings.Contains(message, "olicy '"+h.Name+"' denied")
}

func (x *Outages) hooksOf(admitter *cluster.Object) (hooks []*Hook) {
	if binding := admitter.PolicyBinding(); binding != nil {
		policy := x.index.Find(binding.Policy).Policy()
		if policy == nil {
			return nil // a binding without its policy does nothing
		}
		hook := &Hook{
			Admitter: admitter, Name: binding.Policy.Name, conditions: policy.Conditions, failsOpen: policy.FailsOpen,
			criteria: []*criteria{newCriteria(policy.Match), newCriteria(binding.Match)},
		}
		hook.Fault = x.parameterFault(hook, "")
		return []*Hook{hook}
	}
	if admitter.Admission() == nil {
		return nil
	}
	for i, webhook := range admitter.Admission().All {
		match := admissionv1.MatchResources{NamespaceSelector: webhook.NamespaceSelector, ObjectSelector: webhook.ObjectSelector, MatchPolicy: webhook.MatchPolicy}
		for _, rule := range webhook.Rules {
			match.ResourceRules = append(match.ResourceRules, admissionv1.NamedRuleWithOperations{RuleWithOperations: rule})
		}
		hook := &Hook{
			Admitter: admitter, Name: webhook.Name, Webhook: &webhook, Position: i, criteria: []*criteria{newCriteria(match)},
			conditions: webhook.MatchConditions, failsOpen: ptr.Deref(webhook.FailurePolicy, admissionv1.Fail) == admissionv1.Ignore,
		}
		if !hook.failsOpen {
			hook.Fault, hook.BadCA = x.serverFault(hook.Service(), webhook.ClientConfig.CABundle)
		}
		hooks = append(hooks, hook)
	}
	return hooks
}

// parameterFault says why a policy that fails closed cannot find its parameters. Some bindings look for them in the request's
// namespace; if namespace is empty, such a binding is not judged.
func (x *Outages) parameterFault(hook *Hook, namespace string) string {
	binding := hook.Admitter.PolicyBinding()
	if binding == nil || hook.failsOpen {
		return ""
	}
	kind, ref := x.index.Find(binding.Policy).Policy().Parameters, binding.Parameters
	if kind == nil {
		return ""
	}
	if x.index.KindIsGone(kind.APIVersion, kind.Kind) {
		return fmt.Sprintf("the kind of its parameters, %s in %s, is not served", kind.Kind, kind.APIVersion)
	}
	t := x.index.Catalog.ForKind(kind.APIVersion, kind.Kind)
	if t == nil || ref == nil || ptr.Deref(ref.ParameterNotFoundAction, admissionv1.DenyAction) != admissionv1.DenyAction {
		return ""
	}
	if ref.Namespace != "" || !t.Namespaced {
		namespace = ref.Namespace
	}
	if t.Namespaced && namespace == "" {
		return ""
	}
	if ref.Selector == nil {
		if wanted := (registry.Ref{Resource: t.Resource, Namespace: namespace, Name: ref.Name}); x.index.Find(wanted) == nil {
			return "its parameters, " + x.index.Name(x.index.Key(wanted)) + ", are gone"
		}
		return ""
	}
	selector, _ := parseSelector(ref.Selector)
	if slices.ContainsFunc(x.index.All(t.Resource), func(o *cluster.Object) bool {
		if o.Namespace != namespace {
			return false
		}
		value, kept := x.index.Value(o)
		meta, err := value.ObjectMeta()
		return !kept || err != nil || selector.Matches(labels.Set(meta.Labels))
	}) {
		return ""
	}
	return fmt.Sprintf("its parameters are gone: no %s matches %q", t.Kind, selector)
}

// parseSelector takes a missing selector for the empty one, as the API server's defaults do.
func parseSelector(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing(), err
	}
	return parsed, nil
}
