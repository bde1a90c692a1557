package upgrade

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// objectsAt lists the objects at a dotted path, going through every item of the lists on the way.
func objectsAt(node any, path string) (found []map[string]any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			found = append(found, objectsAt(item, path)...)
		}
	case map[string]any:
		if path == "" {
			return []map[string]any{node}
		}
		name, rest, _ := strings.Cut(path, ".")
		return objectsAt(node[name], rest)
	}
	return found
}

// take removes the field at a dotted path, and gives its value or nil.
func take(object map[string]any, path string) any {
	names := strings.Split(path, ".")
	value, _, _ := unstructured.NestedFieldNoCopy(object, names...)
	unstructured.RemoveNestedField(object, names...)
	return value
}

// put sets the field at a dotted path, unless value is nil.
func put(object map[string]any, path string, value any) {
	if value == nil {
		return
	}
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		object[name] = value
		return
	}
	inner, ok := object[name].(map[string]any)
	if !ok {
		inner = map[string]any{}
		object[name] = inner
	}
	put(inner, rest, value)
}

func move(object map[string]any, from, to string) { put(object, to, take(object, from)) }
