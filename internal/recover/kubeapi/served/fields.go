package served

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ErrBadSelector means that a selector is misspelt, or names a field that the resource cannot be selected by.
var ErrBadSelector = errors.New("bad selector")

// selectable are the fields that an API server selects by, besides name and namespace.
// Keeping to them makes a misspelt field an error rather than an empty list.
var selectable = map[registry.Resource]string{
	registry.Pods: "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork " +
		"status.phase status.podIP status.nominatedNodeName",
	registry.Events: "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid involvedObject.apiVersion " +
		"involvedObject.resourceVersion involvedObject.fieldPath reason reportingComponent source type",
	registry.Secrets:         "type",
	registry.Services:        "spec.clusterIP spec.type",
	registry.Namespaces:      "status.phase",
	registry.Nodes:           "spec.unschedulable",
	"replicationcontrollers": "status.replicas",
	"replicasets.apps":       "status.replicas",
	"jobs.batch":             "status.successful",
	"certificatesigningrequests.certificates.k8s.io": "spec.signerName",
	"clustertrustbundles.certificates.k8s.io":        "spec.signerName",
	"resourceslices.resource.k8s.io":                 "spec.nodeName spec.driver",
}

// irregular are the built-in fields that are found under other names, or that are not empty when absent.
var irregular = map[string]struct {
	paths  []string
	absent string
}{
	"source":             {[]string{"source.component", "reportingComponent"}, ""},
	"status.successful":  {[]string{"status.succeeded"}, "0"},
	"status.replicas":    {[]string{"status.replicas"}, "0"},
	"spec.unschedulable": {[]string{"spec.unschedulable"}, "false"},
	"spec.hostNetwork":   {[]string{"spec.hostNetwork"}, "false"},
}

// FieldSelector is kubectl's --field-selector. The zero value selects everything.
type FieldSelector struct{ ofKey, inside fields.Requirements }

// ParseFieldSelector accepts the API server's fields for one of Kubernetes' own resources, and any path for another.
func ParseFieldSelector(resource registry.Resource, text string) (s FieldSelector, err error) {
	parsed, err := fields.ParseSelector(text)
	if err != nil {
		return s, fmt.Errorf("%w: %w", ErrBadSelector, err)
	}
	known := strings.Fields("metadata.name metadata.namespace " + selectable[resource])
	for _, r := range parsed.Requirements() {
		switch {
		case slices.Contains(known[:2], r.Field):
			s.ofKey = append(s.ofKey, r)
		case slices.Contains(known, r.Field) || !resource.OfKubernetes():
			s.inside = append(s.inside, r)
		default:
			return s, fmt.Errorf("%w: %s cannot be selected by %q, only by %s", ErrBadSelector, resource, r.Field, strings.Join(known, ", "))
		}
	}
	return s, nil
}

// Matches reports whether an object that has been read is selected.
func (s FieldSelector) Matches(o Object) (bool, error) {
	if !s.matchesKey(o.Ref) {
		return false, nil
	}
	return s.matchesInside(o)
}

// UncheckedPaths lists the fields that [ParseFieldSelector] took on trust, and so may be misspelt: those of a custom resource.
func (s FieldSelector) UncheckedPaths(resource registry.Resource) (paths []string) {
	for _, r := range s.inside {
		if !resource.OfKubernetes() {
			paths = append(paths, r.Field)
		}
	}
	return paths
}

// Has reports whether the object has a value at a field selector's path.
func (o Object) Has(path string) bool {
	tree, err := o.Tree(Form{})
	value, _, _ := unstructured.NestedFieldNoCopy(tree, strings.Split(path, ".")...)
	return err == nil && value != nil
}

func meets(r fields.Requirement, value string) bool {
	return (value == r.Value) != (r.Operator == selection.NotEquals)
}

func (s FieldSelector) matchesKey(ref registry.Ref) bool {
	return !slices.ContainsFunc(s.ofKey, func(r fields.Requirement) bool {
		if r.Field == "metadata.name" {
			return !meets(r, ref.Name)
		}
		return !meets(r, ref.Namespace)
	})
}

func (s FieldSelector) matchesInside(o Object) (matches bool, err error) {
	var tree map[string]any
	for _, r := range s.inside {
		var value string
		if o.Ref.Resource == registry.Pods && (r.Field == "spec.nodeName" || r.Field == "status.phase") {
			// Describing one node selects among all pods, so these two come straight off the wire.
			pod, err := o.Value.Pod(o.Ref.Name)
			if err != nil {
				return false, err
			}
			value = pod.Node
			if r.Field == "status.phase" {
				value = string(pod.Phase)
			}
		} else {
			if o.Value.Encoding == registry.Protobuf && !o.Value.Known() {
				return false, fmt.Errorf("its %s cannot be read: %w %s in %s", r.Field, registry.ErrUnknownKind, o.Value.Kind, o.Value.APIVersion)
			}
			if tree == nil {
				if tree, err = o.Tree(Form{}); err != nil {
					return false, err
				}
			}
			value = fieldOf(tree, r.Field, o.Ref.Resource.OfKubernetes())
		}
		if !meets(r, value) {
			return false, nil
		}
	}
	return true, nil
}

func fieldOf(tree map[string]any, field string, builtin bool) string {
	paths, absent := []string{field}, ""
	if rule, ok := irregular[field]; ok && builtin {
		paths, absent = rule.paths, rule.absent
	}
	for _, path := range paths {
		if value, _, _ := unstructured.NestedFieldNoCopy(tree, strings.Split(path, ".")...); value != nil {
			return fmt.Sprint(value)
		}
	}
	return absent
}
