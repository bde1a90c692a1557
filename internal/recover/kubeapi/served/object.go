// Package served gives stored objects the form in which an API server would serve them.
//
// A [Reader] finds resources by name, and [Map] converts the objects that a [Query] selects, on
// every core and in key order. An object that cannot be read is passed on with the reason.
package served

import (
	"errors"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/install"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationv1beta1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1beta1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/bounds"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// Object is one stored object.
type Object struct {
	Stored etcdstore.KeyValue
	Ref    registry.Ref
	Value  registry.Value
	// Err says why there is no Value.
	Err error
	// DeletedAt is the revision that removed the object, or 0.
	DeletedAt int64
	// apiVersion replaces the stored one, for a custom resource whose versions differ in name alone.
	apiVersion string
}

// Locked reports whether the object is encrypted and could not be decrypted. That does not mean that it is damaged.
func (o Object) Locked() bool {
	_, locked := errors.AsType[*registry.LockedError](o.Err)
	return locked
}

// Form says how much of an object to give. The zero value is what kubectl prints.
type Form struct {
	ManagedFields bool
	// Export leaves a manifest that can be applied.
	Export bool
}

var definitionScheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	return scheme
})

// Typed decodes a built-in kind. CRDs and APIServices come as v1, and the rest in their stored version.
func (o Object) Typed() (runtime.Object, error) {
	message, err := o.Value.Typed()
	if err != nil {
		return nil, err
	}
	switch stored := message.(type) {
	case *apiextensionsv1beta1.CustomResourceDefinition:
		var internal apiextensions.CustomResourceDefinition
		definitionScheme().Default(stored)
		if err := definitionScheme().Convert(stored, &internal, nil); err != nil {
			return nil, err
		}
		return definitionScheme().ConvertToVersion(&internal, apiextensionsv1.SchemeGroupVersion)
	case *apiregistrationv1beta1.APIService:
		var service apiregistrationv1.APIService // the two versions have the same fields
		err := o.Value.Into(&service)
		service.APIVersion = apiregistrationv1.SchemeGroupVersion.String()
		return &service, err
	}
	return message, nil
}

// JSON is the object without white space.
func (o Object) JSON(form Form) ([]byte, error) {
	if o.Value.Known() && !form.Export {
		return o.typedJSON(form)
	}
	tree, err := o.Tree(form)
	if err != nil {
		return nil, err
	}
	return json.Marshal(tree)
}

func (o Object) typedJSON(form Form) ([]byte, error) {
	typed, err := o.Typed()
	if err != nil {
		return nil, err
	}
	if meta, ok := typed.(metav1.Object); ok {
		o.finish(meta, form)
	}
	data, err := json.Marshal(typed)
	if err != nil {
		return nil, err
	}
	return data, bounds.CheckNesting(data)
}

func (o Object) finish(meta metav1.Object, form Form) {
	if o.Stored.ModRevision != 0 {
		meta.SetResourceVersion(strconv.FormatInt(o.Stored.ModRevision, 10))
	}
	if !form.ManagedFields {
		meta.SetManagedFields(nil)
	}
}

// Tree is the object as maps and lists, with integers kept exact.
// One that is nested too deeply to print is an error.
// Protobuf of a kind that this build lacks has its metadata, and its other fields by number.
func (o Object) Tree(form Form) (tree map[string]any, err error) {
	switch {
	case o.Value.Known():
		var data []byte
		if data, err = o.typedJSON(form); err == nil {
			err = json.Unmarshal(data, &tree)
		}
	case o.Value.Encoding != registry.Protobuf:
		if err = bounds.CheckNesting(o.Value.Body()); err == nil {
			tree, err = o.Value.Object()
		}
	case form.Export:
		err = errors.New("it cannot be exported, as this build has no type for " + o.Value.Kind + " in " + o.Value.APIVersion)
	default:
		tree, err = o.numbered()
	}
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{Object: tree}
	o.finish(object, form)
	if o.apiVersion != "" {
		object.SetAPIVersion(o.apiVersion)
	}
	if form.Export {
		generated.DropAssigned(object)
	}
	return tree, nil
}

func (o Object) numbered() (map[string]any, error) {
	tree, err := o.Value.Numbered()
	if err != nil {
		return nil, err
	}
	meta, err := o.Value.ObjectMeta()
	if err != nil {
		return nil, err
	}
	tree["apiVersion"] = o.Value.APIVersion
	tree["kind"] = o.Value.Kind
	tree["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&meta)
	return tree, err
}

// Metadata is all of the metadata but managedFields.
func (o Object) Metadata() (metav1.ObjectMeta, error) {
	meta, err := o.metadata(o.Value)
	o.finish(&meta, Form{})
	return meta, err
}

var labelsMask = registry.Mask{1: {11: registry.Whole}}

// Labels gives the object's labels. Of protobuf, it decodes no other field.
func (o Object) Labels() (map[string]string, error) {
	meta, err := o.metadata(o.Value.Project(labelsMask))
	return meta.Labels, err
}

func (o Object) metadata(value registry.Value) (metav1.ObjectMeta, error) {
	meta, err := value.ObjectMeta()
	if value.Encoding != registry.Protobuf && !value.Known() {
		return meta, nil // the API server drops a custom resource's malformed metadata fields
	}
	return meta, err
}

// IsSecret goes by both the key and the value, so that a Secret under the wrong key is still hidden.
func (o Object) IsSecret() bool {
	return o.Ref.Resource == registry.Secrets || (o.Value.Kind == "Secret" && o.Value.APIVersion == "v1")
}

// Hidden stands for a Secret's value.
const Hidden = "<hidden>"

// MayCopySecret reports whether an annotation of a Secret could hold its values. kubectl apply and
// other tools copy whole manifests there, so only those that Kubernetes itself defines are trusted not to.
func MayCopySecret(annotation string) bool {
	return !strings.HasPrefix(annotation, "kubernetes.io/service-account.")
}
