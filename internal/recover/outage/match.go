package outage

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// verdict is whether a hook sees a request, by the API server's own matchers.
type verdict int

const (
	noMatch verdict = iota
	// mayMatch is for a hook that selects by what etcd does not show, such as who asks.
	mayMatch
	matches
)

// criteria implements [matching.MatchCriteria].
type criteria struct {
	resources           admissionv1.MatchResources
	namespaces, objects labels.Selector
}

func newCriteria(resources admissionv1.MatchResources) *criteria {
	c := &criteria{resources: resources}
	// The API server stores no selector that it cannot parse.
	c.namespaces, _ = parseSelector(resources.NamespaceSelector)
	c.objects, _ = parseSelector(resources.ObjectSelector)
	return c
}

func (c *criteria) GetMatchResources() admissionv1.MatchResources        { return c.resources }
func (c *criteria) GetParsedNamespaceSelector() (labels.Selector, error) { return c.namespaces, nil }
func (c *criteria) GetParsedObjectSelector() (labels.Selector, error)    { return c.objects, nil }

// namespaceLister shows the index's Namespaces to the matcher.
type namespaceLister struct{ index *cluster.Index }

// errNoNamespace must not be a NotFound error: on one of those, the matcher would ask an API server.
var errNoNamespace = errors.New("the namespace is gone or cannot be read")

func (l namespaceLister) Get(name string) (*corev1.Namespace, error) {
	state := l.index.Find(cluster.NamespaceRef(name)).NamespaceState()
	if state == nil {
		return nil, errNoNamespace
	}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: state.Labels}}, nil
}

func (namespaceLister) List(labels.Selector) ([]*corev1.Namespace, error) {
	return nil, errors.ErrUnsupported
}

// servedAs is the versions that a resource is served in, which matchPolicy: Equivalent treats as one. Controllers use the first.
type servedAs struct {
	kind     string
	versions []string
}

func (s servedAs) EquivalentResourcesFor(resource schema.GroupVersionResource, _ string) (all []schema.GroupVersionResource) {
	for _, version := range s.versions {
		all = append(all, resource.GroupResource().WithVersion(version))
	}
	return all
}

func (s servedAs) KindFor(resource schema.GroupVersionResource, _ string) schema.GroupVersionKind {
	return resource.GroupVersion().WithKind(s.kind)
}

// attempt is a request as the API server's matchers take it.
type attempt struct {
	admission.Attributes
	served servedAs
	// whole is set if the object's labels and content are known.
	whole bool
}

func (x *Outages) attempt(r Request) attempt {
	o := r.Object
	a := attempt{served: servedAs{o.Kind, []string{o.Version()}}}
	if t := x.index.Catalog.Type(o.Resource); t != nil {
		a.served = servedAs{t.Kind, x.index.ServedVersions(t, o.Version())}
		slices.SortFunc(a.served.versions, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
	}
	resource := schema.GroupVersionResource{Group: o.Resource.Group(), Version: append(a.served.versions, o.Version())[0], Resource: o.Resource.Plural()}
	old := &unstructured.Unstructured{}
	if value, kept := x.index.Value(o); kept {
		var err error
		old.Object, err = value.Object()
		a.whole = err == nil
	}
	namespace := o.Namespace
	if state := o.NamespaceState(); state != nil {
		// A request about a Namespace is selected by that Namespace's own labels.
		namespace = o.Name
		old.SetLabels(state.Labels)
	}
	var updated runtime.Object
	if r.Operation == admissionv1.Update {
		changed := old.DeepCopy()
		updated = changed
		if r.RemovesFinalizer() {
			changed.SetFinalizers(nil)
		}
	}
	a.Attributes = admission.NewAttributesRecord(updated, old, a.served.KindFor(resource, ""), namespace, o.Name, resource, r.Subresource,
		admission.Operation(r.Operation), nil, false, &user.DefaultInfo{})
	return a
}

// selects matches a request against the hook's rules and selectors. It leaves out matchConditions, which a policy evaluates only
// after it has found its parameters.
func (x *Outages) selects(hook *Hook, a attempt) verdict {
	// To the matcher, criteria without rules match all. That is right only for a binding.
	if rules.IsExemptAdmissionConfigurationResource(a) || len(hook.criteria[0].resources.ResourceRules) == 0 {
		return noMatch
	}
	result := matches
	matcher := matching.NewMatcher(namespaceLister{x.index}, nil)
	for _, c := range hook.criteria {
		if !a.whole && !c.objects.Empty() {
			c = &criteria{c.resources, c.namespaces, labels.Everything()}
			result = mayMatch
		}
		if matched, _, _, _ := matcher.Matches(a, &admission.RuntimeObjectInterfaces{EquivalentResourceMapper: a.served}, c); !matched {
			return noMatch
		}
	}
	return result
}

var conditionCompiler = sync.OnceValue(func() cel.ConditionCompiler {
	return cel.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
})

// needsRealRequest reports whether a condition reads what only the real request has.
func needsRealRequest(condition admissionv1.MatchCondition) bool {
	return slices.ContainsFunc([]string{"userInfo", "authorizer", "params", "options"}, func(name string) bool {
		return strings.Contains(condition.Expression, name)
	})
}

func (h *Hook) meetsConditions(a attempt) verdict {
	switch {
	case len(h.conditions) == 0:
		return matches
	case !a.whole:
		return mayMatch
	}
	if h.compiled == nil {
		var expressions []cel.ExpressionAccessor
		for _, condition := range slices.DeleteFunc(slices.Clone(h.conditions), needsRealRequest) {
			expressions = append(expressions, new(matchconditions.MatchCondition(condition)))
		}
		compiled := conditionCompiler().CompileCondition(expressions, cel.OptionalVariableDeclarations{}, environment.StoredExpressions)
		h.compiled = matchconditions.NewMatcher(compiled, nil, "hook", "diagnose", h.Name)
	}
	// CEL's cost budget bounds the evaluation.
	result := h.compiled.Match(context.Background(), &admission.VersionedAttributes{
		Attributes: a, VersionedKind: a.GetKind(),
		VersionedObject: admission.NewLazyObject(a.GetObject()), VersionedOldObject: admission.NewLazyObject(a.GetOldObject()),
	}, nil, nil)
	switch {
	case result.Error == nil && !result.Matches:
		return noMatch
	case result.Error != nil || slices.ContainsFunc(h.conditions, needsRealRequest):
		return mayMatch
	}
	return matches
}
