package cluster

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// maxValues bounds each list of objects whose values are read again, as each costs a request.
const maxValues = 500

// kept is what the index has of the few objects that checks must look into: a CRD's schemas, or any other object's whole value.
type kept struct {
	value   registry.Value
	schemas map[string]*registry.Schema
}

// Value is the whole of an object. The index has it only for the control plane's settings, and for the objects and parameters
// that admission selects by label or content.
func (x *Index) Value(o *Object) (registry.Value, bool) {
	k, found := x.values[o]
	return k.value, found && k.schemas == nil
}

// Schemas gives the schema of each version of a CRD that has objects.
func (x *Index) Schemas(crd *Object) map[string]*registry.Schema { return x.values[crd].schemas }

// keepValues reads the values that are worth keeping, except those that an earlier index already has.
func (x *Index) keepValues(ctx context.Context, earlier map[*Object]kept) error {
	wanted := Where(x.worthKeeping(), func(o *Object) bool { return o != nil && o.Fault == nil })
	values := make([]*kept, len(wanted))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, o := range wanted {
		if value, known := earlier[o]; known {
			values[i] = &value
			continue
		}
		readers.Go(func() error {
			return etcdstore.CatchFault(func() (err error) {
				values[i], err = x.readValue(ctx, o)
				return err
			})
		})
	}
	err := readers.Wait()
	x.values = map[*Object]kept{}
	for i, value := range values {
		if value != nil {
			x.values[wanted[i]] = *value
		}
	}
	return err
}

// readValue is nil for an object that has changed since a revision that is now compacted. Checks then do without it.
func (x *Index) readValue(ctx context.Context, o *Object) (*kept, error) {
	kv, err := x.reread(ctx, o)
	if kv == nil {
		if errors.Is(err, etcdstore.ErrCompacted) {
			return nil, nil
		}
		return nil, err
	}
	if o.Definition() != nil {
		schemas, err := x.Store.Schemas(ctx, *kv)
		return &kept{schemas: schemas}, err
	}
	// The bytes of a file are only mapped, and may vanish with it.
	value, err := x.Store.Read(ctx, etcdstore.KeyValue{Key: kv.Key, Value: bytes.Clone(kv.Value)})
	return &kept{value: value}, err
}

func (x *Index) worthKeeping() []*Object {
	objects := slices.Concat(x.MirrorPods(ControllerManager), x.MirrorPods(APIServer), []*Object{x.Find(KubeadmConfig)})
	objects = append(objects, Where(x.All(registry.Definitions), func(crd *Object) bool { return len(x.Inside(crd.Ref)) > 0 })...)
	bounded := func(list []*Object) { objects = append(objects, list[:min(len(list), maxValues)]...) }
	admitters := x.Admitters()
	for _, o := range admitters {
		if binding := o.PolicyBinding(); binding != nil && binding.Parameters != nil && binding.Parameters.Selector != nil {
			bounded(x.ParametersOf(binding))
		}
	}
	if slices.ContainsFunc(admitters, x.selectsByContent) {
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

// ContainerOf is the component's own container in one of [Index.MirrorPods]. It is nil if that cannot be read.
func (x *Index) ContainerOf(mirror *Object) *corev1.Container {
	var pod corev1.Pod
	if value, kept := x.Value(mirror); !kept || value.Into(&pod) != nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	return &pod.Spec.Containers[0]
}

// MirrorPods lists the pods that show a component's static pods. The kubelet names each after its node.
func (x *Index) MirrorPods(component Component) []*Object {
	return Where(x.InNamespace(metav1.NamespaceSystem), func(o *Object) bool {
		return strings.HasPrefix(o.Name, string(component)) && o.Pod() != nil && o.Name == string(component)+"-"+o.Pod().Node
	})
}
