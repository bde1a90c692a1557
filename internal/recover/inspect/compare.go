package inspect

import (
	"bytes"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// comparison is how two values of one key differ.
type comparison struct {
	fields []Field
	// note says what differs if no field can be shown.
	note string
	// same means that a client would see the same object, apart from its managedFields.
	same bool
}

// compare says how two values of one key differ. It never shows the value of a key that is not an API object: k3s keeps its CA's keys in one.
func compare(old, current served.Object, showSecrets bool) comparison {
	switch {
	case bytes.Equal(old.Stored.Value, current.Stored.Value):
		return comparison{same: true, note: "the same bytes were written again"}
	case current.Ref.Name == "":
		return comparison{note: fmt.Sprintf("no API object; %d bytes, then %d", len(old.Stored.Value), len(current.Stored.Value))}
	case current.Err != nil:
		return comparison{note: whyOpaque("the new value", current)}
	case old.Err != nil:
		return comparison{note: whyOpaque("the old value", old)}
	case bytes.Equal(old.Value.Bytes(), current.Value.Bytes()):
		return comparison{same: true, note: "only its encryption differs"}
	}
	oldTree, oldManaged, err := treeOf(old)
	if err != nil {
		return comparison{note: "the old value cannot be read: " + err.Error()}
	}
	newTree, newManaged, err := treeOf(current)
	if err != nil {
		return comparison{note: "the new value cannot be read: " + err.Error()}
	}
	c := comparison{fields: appendFields(nil, nil, oldTree, newTree)}
	switch {
	case len(c.fields) > 0:
		if !showSecrets && (old.IsSecret() || current.IsSecret()) {
			hideSecret(c.fields)
		}
	case hasUnknownFields(old) || hasUnknownFields(current):
		c.note = "it may differ in fields that this build does not know"
	case !reflect.DeepEqual(oldManaged, newManaged):
		c.same, c.note = true, "only managedFields differ"
	default:
		c.same, c.note = true, "only its encoding differs"
	}
	return c
}

func whyOpaque(subject string, o served.Object) string {
	if o.Locked() {
		return subject + " is opaque: " + o.Err.Error()
	}
	return subject + " cannot be read: " + o.Err.Error()
}

func treeOf(o served.Object) (tree map[string]any, managedFields any, err error) {
	tree, err = o.Tree(served.Form{ManagedFields: true})
	managedFields, _, _ = unstructured.NestedFieldNoCopy(tree, "metadata", "managedFields")
	unstructured.RemoveNestedField(tree, "metadata", "managedFields")
	unstructured.RemoveNestedField(tree, "metadata", "resourceVersion")
	return tree, managedFields, err
}

func hasUnknownFields(o served.Object) bool {
	unknown, _ := o.Value.UnknownFields() // this fails for a kind with no Go type, whose fields were all compared by number
	return len(unknown) > 0
}
