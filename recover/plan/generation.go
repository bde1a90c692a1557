package plan

import (
	"reflect"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// A controller ignores a new spec if it has already seen the object's metadata.generation, so these functions raise that.

// raiseIfSpecChanged raises an edited object's generation if its spec has changed. As in the API server, everything but metadata
// and status counts as spec.
func raiseIfSpecChanged(current, edited map[string]any) {
	spec := func(object map[string]any) map[string]any {
		rest := map[string]any{}
		for field, content := range object {
			if field != "metadata" && field != "status" && field != "apiVersion" {
				rest[field] = content
			}
		}
		return rest
	}
	least := (&unstructured.Unstructured{Object: current}).GetGeneration()
	if least > 0 && !reflect.DeepEqual(spec(current), spec(edited)) {
		least++
	}
	if object := (&unstructured.Unstructured{Object: edited}); object.GetGeneration() < least {
		object.SetGeneration(least)
	}
	raiseIfTemplateChanged(&unstructured.Unstructured{Object: current}, &unstructured.Unstructured{Object: edited})
}

// raiseIfTemplateChanged does the same for the second generation that a DaemonSet has. Its controller takes a pod with that number
// for up to date, whatever the template says.
func raiseIfTemplateChanged(current, edited *unstructured.Unstructured) {
	number, err := strconv.Atoi(current.GetAnnotations()[appsv1.DeprecatedTemplateGeneration])
	was, _, _ := unstructured.NestedFieldNoCopy(current.Object, "spec", "template")
	is, _, _ := unstructured.NestedFieldNoCopy(edited.Object, "spec", "template")
	if annotations := edited.GetAnnotations(); err == nil && annotations != nil && current.GetKind() == "DaemonSet" && !reflect.DeepEqual(was, is) {
		annotations[appsv1.DeprecatedTemplateGeneration] = strconv.Itoa(number + 1)
		edited.SetAnnotations(annotations)
	}
}

func generation(value registry.Value) int64 {
	meta, _ := value.ObjectMeta() // what has no metadata has no generation
	return meta.Generation
}

// overwriteWith gives the rewrite that replaces an object by an older copy, with a generation above the object's own.
func overwriteWith(older registry.Value) func(registry.Value) (registry.Value, error) {
	return func(current registry.Value) (registry.Value, error) {
		if now := generation(current); now > 0 && generation(older) <= now {
			return older.Edit(registry.SetGeneration(now + 1))
		}
		return older, nil
	}
}
