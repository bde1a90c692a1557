package registry

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// Edit changes one field of a value and leaves every other as it is, known to this build or not.
type Edit struct {
	path []step
	// set is a string field's new value. If it and count are nil, the field is removed.
	set *string
	// count is an integer field's new value, in place of set. A timestamp has both: seconds in protobuf, and text otherwise.
	count *int64
	// add makes set a new item of a list.
	add bool
	// where, if not nil, removes only the list items that it accepts.
	where func(item string) bool
	// by is the field of a list item that where looks at, unless the items are strings.
	by step
}

// step is a field's name in JSON and its number in protobuf.
type step struct {
	name   string
	number protowire.Number
}

var metadataStep, specStep, statusStep = step{"metadata", 1}, step{"spec", 2}, step{"status", 3}

const definitionCleanup = "customresourcecleanup.apiextensions.k8s.io"

func equals(want string) func(string) bool { return func(got string) bool { return got == want } }

// RemoveFinalizer removes a name from metadata.finalizers.
func RemoveFinalizer(name string) Edit {
	return Edit{path: []step{metadataStep, {"finalizers", 14}}, where: equals(name)}
}

// RemoveNamespaceFinalizer removes a name from a Namespace's spec.finalizers.
func RemoveNamespaceFinalizer(name string) Edit {
	return Edit{path: []step{specStep, {"finalizers", 1}}, where: equals(name)}
}

// ensureNamespaceFinalizer leaves name in a Namespace's spec.finalizers, once.
func ensureNamespaceFinalizer(name string) []Edit {
	return []Edit{RemoveNamespaceFinalizer(name), {path: []step{specStep, {"finalizers", 1}}, set: &name, add: true}}
}

// RemoveOwner removes the owner reference to uid.
func RemoveOwner(uid types.UID) Edit {
	return Edit{path: []step{metadataStep, {"ownerReferences", 13}}, where: equals(string(uid)), by: step{"uid", 4}}
}

// SetGeneration sets metadata.generation.
func SetGeneration(generation int64) Edit {
	return Edit{path: []step{metadataStep, {"generation", 7}}, count: &generation}
}

// RetainVolume sets a PersistentVolume's reclaim policy to Retain.
func RetainVolume() Edit {
	return Edit{path: []step{specStep, {"persistentVolumeReclaimPolicy", 5}}, set: new(string(corev1.PersistentVolumeReclaimRetain))}
}

// RetainSnapshot sets the deletion policy of a snapshot's content to Retain. That is a custom resource, so it is never protobuf.
func RetainSnapshot() Edit {
	return Edit{path: []step{specStep, {name: "deletionPolicy"}}, set: new("Retain")}
}

// ReleaseAnnotation is how the snapshot controller tells a CSI driver that a content's snapshot is being deleted. It is empty for
// a resource that is no such content.
func ReleaseAnnotation(resource Resource) string {
	switch resource {
	case "volumesnapshotcontents.snapshot.storage.k8s.io":
		return "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"
	case "volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io":
		return "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted"
	}
	return ""
}

// ClearDeletion undoes all that is recorded on an object of resource when its deletion starts.
func ClearDeletion(resource Resource) []Edit {
	edits := []Edit{
		{path: []step{metadataStep, {"deletionTimestamp", 9}}},
		{path: []step{metadataStep, {"deletionGracePeriodSeconds", 10}}},
		// Left in place, these would decide how the next deletion cascades.
		RemoveFinalizer("foregroundDeletion"),
		RemoveFinalizer("orphan"),
	}
	if annotation := ReleaseAnnotation(resource); annotation != "" {
		return append(edits, Edit{path: []step{metadataStep, {name: "annotations"}, {name: annotation}}})
	}
	switch resource {
	case Namespaces:
		// Without its finalizer, the next deletion of the namespace would strand its content.
		return append(append(edits, ensureNamespaceFinalizer(string(corev1.FinalizerKubernetes))...),
			Edit{path: []step{statusStep, {"phase", 1}}, set: new(string(corev1.NamespaceActive))},
			Edit{path: []step{statusStep, {"conditions", 2}}})
	case Definitions:
		return append(edits,
			RemoveFinalizer(definitionCleanup),
			Edit{path: []step{statusStep, {"conditions", 1}}, where: equals("Terminating"), by: step{"type", 1}})
	}
	return edits
}

// MarkDeletion records on an object of resource all that the API server does when it starts a deletion that cannot end at once.
func MarkDeletion(resource Resource, requested time.Time, graceSeconds int64) []Edit {
	deadline := requested.Add(time.Duration(graceSeconds) * time.Second).UTC()
	edits := []Edit{
		{path: []step{metadataStep, {"deletionTimestamp", 9}, {number: 1}}, count: new(deadline.Unix()), set: new(deadline.Format(time.RFC3339))},
		{path: []step{metadataStep, {"deletionGracePeriodSeconds", 10}}, count: &graceSeconds},
	}
	switch resource {
	case Namespaces:
		return append(edits, Edit{path: []step{statusStep, {"phase", 1}}, set: new(string(corev1.NamespaceTerminating))})
	case Definitions:
		return append(edits, RemoveFinalizer(definitionCleanup), Edit{path: []step{metadataStep, {"finalizers", 14}}, set: new(definitionCleanup), add: true})
	}
	return edits
}

// Edit returns the value with the edits applied, in the same encoding.
func (v Value) Edit(edits ...Edit) (Value, error) {
	if v.Encoding != Protobuf {
		object, err := v.Object()
		if err != nil {
			return Value{}, err
		}
		for _, edit := range edits {
			if err := edit.applyToTree(object); err != nil {
				return Value{}, err
			}
		}
		return encodeTree(object, v.Encoding)
	}
	var r wireReader
	envelope := v.plain[len(protobufMagic):]
	for _, edit := range edits {
		envelope = edit.applyToWire(&r, envelope, append([]step{{number: 2}}, edit.path...))
	}
	if r.err != nil {
		return Value{}, r.err
	}
	edited, err := ParseValue(slices.Concat(protobufMagic, envelope))
	// The decoder reads a label with a wrong length on into the fields after it, so removing those can make the value unreadable.
	if err == nil && edited.Validate("") != nil && v.Validate("") == nil {
		return Value{}, errors.New("the value is damaged in a way that this edit would make unreadable")
	}
	return edited, err
}

func (e Edit) applyToWire(r *wireReader, message []byte, path []step) []byte {
	number := path[0].number
	var out []byte
	sets := e.set != nil || e.count != nil
	put := func(old []byte) {
		if len(path) == 1 && e.count != nil {
			out = protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), uint64(*e.count))
			return
		}
		out = protowire.AppendTag(out, number, protowire.BytesType)
		if len(path) > 1 {
			out = protowire.AppendBytes(out, e.applyToWire(r, old, path[1:]))
		} else {
			out = protowire.AppendString(out, *e.set)
		}
	}
	found, rest := false, message
	for f := range r.fields(message) {
		raw := rest[:f.Size]
		rest = rest[f.Size:]
		switch {
		case f.Number != number || (e.add && len(path) == 1):
			out = append(out, raw...)
		case len(path) > 1 || sets:
			found = true
			put(f.Bytes)
		case e.where != nil && !e.where(e.itemOnWire(r, f)):
			out = append(out, raw...)
		}
	}
	if !found && sets {
		put(nil)
	}
	return out
}

func (e Edit) itemOnWire(r *wireReader, item wire.Field) string {
	if e.by.number != 0 {
		item = r.child(item.Bytes, e.by.number)
	}
	return string(item.Bytes)
}

func (e Edit) applyToTree(object map[string]any) error {
	var names []string
	for _, s := range e.path {
		// A step that only protobuf has is nameless.
		if s.name != "" {
			names = append(names, s.name)
		}
	}
	if e.add {
		items, _, _ := unstructured.NestedStringSlice(object, names...)
		return unstructured.SetNestedStringSlice(object, append(items, *e.set), names...)
	}
	if e.set != nil {
		return unstructured.SetNestedField(object, *e.set, names...)
	}
	if e.count != nil {
		return unstructured.SetNestedField(object, *e.count, names...)
	}
	if e.where != nil {
		field, _, _ := unstructured.NestedFieldNoCopy(object, names...)
		items, _ := field.([]any)
		items = slices.DeleteFunc(items, func(item any) bool {
			if fields, ok := item.(map[string]any); ok {
				item = fields[e.by.name]
			}
			text, _ := item.(string)
			return e.where(text)
		})
		if len(items) > 0 {
			return unstructured.SetNestedSlice(object, items, names...)
		}
	}
	unstructured.RemoveNestedField(object, names...)
	return nil
}
