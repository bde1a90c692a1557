package rig

import (
	"context"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var crdResource = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// CRD describes a custom resource type that accepts any content.
type CRD struct {
	Group, Plural, Kind string
	// Versions are all served, and the first is stored. Empty means v1.
	Versions      []string
	ClusterScoped bool
}

// Name is the name of the CustomResourceDefinition.
func (d CRD) Name() string { return d.Plural + "." + d.Group }

// Resource is the stored version, for the dynamic client.
func (d CRD) Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Group, Version: d.versions()[0], Resource: d.Plural}
}

func (d CRD) versions() []string {
	if len(d.Versions) == 0 {
		return []string{"v1"}
	}
	return d.Versions
}

// AddCRD defines a type and waits until it is served and discoverable.
// The garbage collector takes up to 30 seconds more to learn of it.
func (c *Cluster) AddCRD(d CRD) {
	c.t.Helper()
	definition := &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: crdResource.GroupVersion().String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: d.Name()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: d.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: d.Plural, Singular: strings.ToLower(d.Kind), Kind: d.Kind},
		},
	}
	if strings.HasSuffix(d.Group, ".k8s.io") {
		definition.Annotations = map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, a test"}
	}
	if d.ClusterScoped {
		definition.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	for i, name := range d.versions() {
		definition.Spec.Versions = append(definition.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
			},
		})
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(definition)
	must(c.t, err)
	_, err = c.Dynamic.Resource(crdResource).Create(deadline(c.t), &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	must(c.t, err)
	eventually(c.t, d.Name()+" to be served", func(ctx context.Context) error {
		if _, err := c.Dynamic.Resource(d.Resource()).List(ctx, metav1.ListOptions{}); err != nil {
			return err
		}
		served, err := c.Kube.Discovery().ServerResourcesForGroupVersion(d.Resource().GroupVersion().String())
		if err != nil {
			return err
		}
		return holds(slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == d.Plural }))
	})
}

// AddCustomResource creates an object of a type from AddCRD. A cluster-scoped one takes no namespace.
func (c *Cluster) AddCustomResource(d CRD, namespace, name string, finalizers ...string) *unstructured.Unstructured {
	c.t.Helper()
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"size": int64(3)}}}
	object.SetGroupVersionKind(d.Resource().GroupVersion().WithKind(d.Kind))
	object.SetName(name)
	object.SetFinalizers(finalizers)
	created, err := c.Dynamic.Resource(d.Resource()).Namespace(namespace).Create(deadline(c.t), object, metav1.CreateOptions{})
	must(c.t, err)
	return created
}
