package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// maxValues bounds each list of objects whose values are read again, as each costs a request.
const maxValues = 500

// Value is the whole of an object, which the index keeps only of the few that checks must look into: CRDs that have objects,
// the control plane's settings, and the objects and parameters that admission selects by label or content.
func (x *Index) Value(o *Object) (registry.Value, bool) {
	value, kept := x.values[o]
	return value, kept
}

// keepValues reads those values, unless an earlier index has them.
func (x *Index) keepValues(ctx context.Context, earlier map[*Object]registry.Value) error {
	x.values = map[*Object]registry.Value{}
	for _, o := range x.worthKeeping() {
		if value, known := earlier[o]; known {
			x.values[o] = value
		}
		if _, known := x.values[o]; known || o == nil || o.Fault != nil {
			continue
		}
		kv, err := x.reread(ctx, o)
		if kv == nil && (err == nil || errors.Is(err, etcdstore.ErrCompacted)) {
			continue // it has changed meanwhile, so checks do without it
		} else if err != nil {
			return err
		}
		if x.values[o], err = x.Store.Read(ctx, *kv); err != nil {
			return err
		}
	}
	return nil
}

func (x *Index) worthKeeping() []*Object {
	objects := append(x.MirrorPods(ControllerManager), x.Find(KubeadmConfig))
	objects = append(objects, Where(x.All(registry.Definitions), func(crd *Object) bool { return len(x.Inside(crd.Ref)) > 0 })...)
	bounded := func(list []*Object) { objects = append(objects, list[:min(len(list), maxValues)]...) }
	admitters := x.Admitters()
	for _, o := range admitters {
		if binding := o.PolicyBinding(); binding != nil && binding.Parameters != nil && binding.Parameters.Selector != nil {
			bounded(x.ParametersOf(binding))
		}
	}
	if slices.ContainsFunc(admitters, x.looksInside) {
		terminating := Where(x.objects, func(o *Object) bool { return o.Deletion != nil })
		var next []*Object
		for _, o := range terminating {
			next = append(next, x.Dependents(o.UID)...)
			next = append(next, Where(x.Inside(o.Ref), func(inner *Object) bool { return inner.Deletion == nil && inner.Resource != registry.Events })...)
		}
		bounded(terminating)
		bounded(next)
	}
	return objects
}

// KubeadmConfig is the ConfigMap in which kubeadm keeps a cluster's settings.
var KubeadmConfig = registry.Ref{Resource: registry.ConfigMaps, Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"}

// MirrorPods lists the pods that show a component's static pods. The kubelet names each after its node.
func (x *Index) MirrorPods(component Component) []*Object {
	return Where(x.InNamespace(metav1.NamespaceSystem), func(o *Object) bool {
		return strings.HasPrefix(o.Name, string(component)) && o.Pod() != nil && o.Name == string(component)+"-"+o.Pod().Node
	})
}
