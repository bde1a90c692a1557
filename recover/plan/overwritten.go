package plan

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// AsksToKeep reports whether the object must still exist for the change to have served its purpose.
func (c Change) AsksToKeep() bool {
	return c.Edit != editRemoveFinalizer && c.Edit != editRemoveOwners && c.Edit != editRetain
}

// Overwritten reports whether a later value of the key lacks something that the change wrote, and names who wrote it if its
// managedFields tell. What others have only added does not count.
func (c Change) Overwritten(ctx context.Context, store *registry.Store, later etcdstore.KeyValue) (overwritten bool, by string, err error) {
	written, err := store.Read(ctx, etcdstore.KeyValue{Key: c.Key, Value: c.Value})
	if err != nil {
		return false, "", err
	}
	now, err := store.Read(ctx, later)
	if err != nil {
		return false, "", err
	}
	writers := writersSince(written, now)
	var holds bool
	switch c.Edit {
	case editClearDeletion:
		holds = true // a new deletion shows in the index
	case editRemoveFinalizer, editRemoveOwners, editRetain:
		again, err := c.rewrite(now)
		holds = err == nil && reflect.DeepEqual(editedFields(again), editedFields(now))
	case editPatch:
		holds = keeps(editedFields(*c.over), editedFields(written), editedFields(now))
	default:
		byOthers := slices.ContainsFunc(writers, func(writer string) bool { return !slices.Contains(generated.Managers, writer) })
		ordinary := len(writers) > 0 && !byOthers && !differentObjects(written, now)
		holds = ordinary || keeps(nil, content(written), content(now))
	}
	return !holds, strings.Join(writers, ", "), nil
}

// differentObjects reports whether two values have different UIDs.
func differentObjects(one, other registry.Value) bool {
	first, _ := one.Meta() // what has no metadata has no UID
	second, _ := other.Meta()
	return first.UID != second.UID
}

// writersSince names the field managers that have written more than the status between two values.
func writersSince(earlier, later registry.Value) (writers []string) {
	before, _ := earlier.ObjectMeta() // what has no metadata names nobody
	after, _ := later.ObjectMeta()
	for _, entry := range after.ManagedFields {
		// An entry also loses fields when another writer takes them, but then it keeps its time.
		known := before.UID == after.UID && slices.ContainsFunc(before.ManagedFields, func(old metav1.ManagedFieldsEntry) bool {
			return old.Manager == entry.Manager && old.Time.Equal(entry.Time)
		})
		if !known && entry.Subresource != "status" && !slices.Contains(writers, entry.Manager) {
			writers = append(writers, entry.Manager)
		}
	}
	return writers
}

// editedFields is a value without the bookkeeping that changes with every write. It is nil if the value has no known type.
func editedFields(value registry.Value) map[string]any {
	tree, _ := value.Object()
	unstructured.RemoveNestedField(tree, "metadata", "managedFields")
	unstructured.RemoveNestedField(tree, "metadata", "generation")
	return tree
}

// content is what an object is for: its spec or data, without what Kubernetes keeps up to date in it.
func content(value registry.Value) map[string]any {
	tree := editedFields(value)
	for _, field := range []string{"apiVersion", "metadata", "status"} {
		delete(tree, field)
	}
	switch value.Kind {
	case "Node":
		unstructured.RemoveNestedField(tree, "spec", "taints")
	case "PersistentVolume":
		unstructured.RemoveNestedField(tree, "spec", "claimRef", "resourceVersion")
	case "ServiceAccount":
		delete(tree, "secrets")
	}
	return tree
}

// keeps reports whether now still has everything in which written differs from before.
func keeps(before, written, now any) bool {
	if reflect.DeepEqual(before, written) {
		return true
	}
	switch written := written.(type) {
	case map[string]any:
		fieldsBefore, _ := before.(map[string]any)
		fieldsNow, _ := now.(map[string]any)
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(written)), maps.Keys(fieldsBefore)) {
			if !keeps(fieldsBefore[name], written[name], fieldsNow[name]) {
				return false
			}
		}
		return true
	case []any:
		itemsNow, _ := now.([]any)
		for _, item := range written {
			if !slices.ContainsFunc(itemsNow, func(other any) bool { return keeps(nil, item, other) }) {
				return false
			}
		}
		itemsBefore, _ := before.([]any)
		return !slices.ContainsFunc(itemsBefore, func(item any) bool { return hasItem(itemsNow, item) && !hasItem(written, item) })
	}
	return reflect.DeepEqual(written, now)
}

func hasItem(items []any, item any) bool {
	return slices.ContainsFunc(items, func(other any) bool { return reflect.DeepEqual(other, item) })
}
