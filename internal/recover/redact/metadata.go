package redact

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var (
	keptLabels = sets.New(
		corev1.LabelMetadataName, discoveryv1.LabelServiceName, discoveryv1.LabelManagedBy, networkingv1.LabelManagedBy,
		"kube-aggregator.kubernetes.io/automanaged", "apiserver.kubernetes.io/identity",
		"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master",
	)
	// helmLabels are kept on a release's records, which they name and date.
	helmLabels = sets.New("owner", "name", "status", "version", "modifiedAt")

	keptAnnotations = sets.New(
		corev1.ServiceAccountNameKey, corev1.ServiceAccountUIDKey, corev1.MirrorPodAnnotationKey,
		"meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "helm.sh/hook",
		"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "pv.kubernetes.io/provisioned-by",
	)
	// flagAnnotations count by being there.
	flagAnnotations = sets.New(
		"control-plane.alpha.kubernetes.io/leader",
		registry.ReleaseAnnotation(cluster.SnapshotContents), registry.ReleaseAnnotation(cluster.GroupSnapshotContents),
	)
)

func keepLabel(f *filter, key, value []byte) (_, _ []byte, ok bool) {
	if keptLabels.Has(string(key)) || (helmLabels.Has(string(key)) && strings.HasPrefix(f.ref.Name, "sh.helm.release.v1.")) {
		return key, value, true
	}
	if _, ok = f.admissionLabels[string(key)]; ok {
		f.admissionLabels[string(key)] = true
	}
	return key, value, ok
}

func keepAnnotation(_ *filter, key, value []byte) (_, _ []byte, ok bool) {
	if flagAnnotations.Has(string(key)) {
		return key, placeholder, true
	}
	return key, value, keptAnnotations.Has(string(key))
}

// keepOwnedFields keeps who set each finalizer, and who renews a Lease. The rest names keys of Secrets, variables and lists' items.
func keepOwnedFields(_ *filter, _, fields []byte) (_, _ []byte, ok bool) {
	var owned struct {
		Metadata struct {
			Finalizers map[string]struct{} `json:"f:finalizers,omitempty"`
		} `json:"f:metadata,omitzero"`
		Spec struct {
			RenewTime *struct{} `json:"f:renewTime,omitempty"`
		} `json:"f:spec,omitzero"`
	}
	if !bytes.Contains(fields, []byte(`"f:finalizers"`)) && !bytes.Contains(fields, []byte(`"f:renewTime"`)) {
		return nil, noFields, true
	}
	_ = json.Unmarshal(fields, &owned) // what cannot be read is gone
	kept, err := json.Marshal(owned)
	return nil, kept, err == nil
}

var noFields = []byte("{}")

// labelInExpression matches labels.NAME, labels['NAME'], labels[?'NAME'] and 'NAME' in ... in CEL.
var labelInExpression = regexp.MustCompile(`labels\.\??(\w+)|labels\[\??\s*["']([^"']+)["']|["']([^"']+)["']\s+in\s+[\w.?]*labels`)

// readAdmission finds the labels on which it depends whether a webhook or a policy sees a request.
func (r *redactor) readAdmission(ctx context.Context) error {
	for _, resource := range []registry.Resource{
		registry.ValidatingWebhooks, registry.MutatingWebhooks,
		cluster.ValidatingPolicies, cluster.MutatingPolicies, cluster.ValidatingBindings, cluster.MutatingBindings,
	} {
		if err := r.each(ctx, resource, r.noteSelectors); err != nil {
			return err
		}
	}
	return nil
}

// selection has the fields by which any of those kinds selects.
type selection struct {
	Webhooks          []selection                  `json:"webhooks"`
	Spec              *selection                   `json:"spec"`
	MatchConstraints  *selection                   `json:"matchConstraints"`
	MatchResources    *selection                   `json:"matchResources"`
	ParamRef          *selection                   `json:"paramRef"`
	Selector          metav1.LabelSelector         `json:"selector"`
	ObjectSelector    metav1.LabelSelector         `json:"objectSelector"`
	NamespaceSelector metav1.LabelSelector         `json:"namespaceSelector"`
	MatchConditions   []admissionv1.MatchCondition `json:"matchConditions"`
}

func (r *redactor) noteSelectors(value registry.Value) {
	var s selection
	if data, err := value.JSON(); err == nil && json.Unmarshal(data, &s) == nil {
		for _, label := range s.labels() {
			r.admissionLabels[label] = false
		}
	}
}

func (s *selection) labels() (labels []string) {
	if s == nil {
		return nil
	}
	for _, selector := range []metav1.LabelSelector{s.Selector, s.ObjectSelector, s.NamespaceSelector} {
		for key := range selector.MatchLabels {
			labels = append(labels, key)
		}
		for _, requirement := range selector.MatchExpressions {
			labels = append(labels, requirement.Key)
		}
	}
	for _, condition := range s.MatchConditions {
		for _, match := range labelInExpression.FindAllStringSubmatch(condition.Expression, -1) {
			labels = append(labels, strings.Join(match[1:], ""))
		}
	}
	for _, hook := range s.Webhooks {
		labels = append(labels, hook.labels()...)
	}
	return slices.Concat(labels, s.Spec.labels(), s.MatchConstraints.labels(), s.MatchResources.labels(), s.ParamRef.labels())
}

func (r *redactor) admissionLabelsSeen() []string {
	labels := []string{}
	for label, seen := range r.admissionLabels {
		if seen {
			labels = append(labels, label)
		}
	}
	slices.Sort(labels)
	return labels
}
