package registry

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// AddOwners returns the value with more owner references. Like [Value.Edit], it leaves every other field as it is.
func (v Value) AddOwners(owners ...metav1.OwnerReference) (Value, error) {
	if v.Encoding != Protobuf {
		tree, err := v.Object()
		if err != nil {
			return Value{}, err
		}
		object := unstructured.Unstructured{Object: tree}
		object.SetOwnerReferences(append(object.GetOwnerReferences(), owners...))
		return encodeTree(tree, v.Encoding)
	}
	var edits []Edit
	for _, owner := range owners {
		message, err := owner.Marshal()
		if err != nil {
			return Value{}, err
		}
		edits = append(edits, Edit{path: []step{metadataStep, {"ownerReferences", 13}}, set: new(string(message)), add: true})
	}
	return v.Edit(edits...)
}
