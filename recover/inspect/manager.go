package inspect

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/recover/internal/fieldpath"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

func managedFields(o served.Object) []metav1.ManagedFieldsEntry {
	if o.Err != nil || o.Stored.Key == "" {
		return nil
	}
	meta, _ := o.Value.ObjectMeta() // with none, the manager is simply not known
	return meta.ManagedFields
}

// attribute works out from managedFields who made a change, and when: an entry's time moves when its manager writes.
// If none moved, the change came within the same second or from behind the API server's back, and only the owner is known.
func (r *Revision) attribute(old, current served.Object) {
	before, after := managedFields(old), managedFields(current)
	moved := slices.DeleteFunc(slices.Clone(after), func(e metav1.ManagedFieldsEntry) bool {
		return slices.ContainsFunc(before, func(b metav1.ManagedFieldsEntry) bool {
			return b.Manager == e.Manager && b.Operation == e.Operation && b.Subresource == e.Subresource && b.Time.Equal(e.Time)
		})
	})
	if len(moved) == 1 {
		if r.Manager = moved[0].Manager; moved[0].Time != nil {
			r.Time = moved[0].Time.UTC()
		}
		return
	}
	owners := slices.DeleteFunc(after, func(e metav1.ManagedFieldsEntry) bool {
		return e.FieldsV1 == nil || !ownsAny(e.FieldsV1.GetRawBytes(), r.Fields)
	})
	if len(owners) == 1 {
		r.Owner = owners[0].Manager
	}
}

// fieldSet is a FieldsV1 tree: "f:NAME" for a field, and "k:{...}" for a list's item.
type fieldSet map[string]fieldSet

func ownsAny(fieldsV1 []byte, changed []Field) bool {
	var set fieldSet
	return json.Unmarshal(fieldsV1, &set) == nil && len(set) > 0 &&
		slices.ContainsFunc(changed, func(f Field) bool { return f.New != nil && set.owns(f.steps) })
}

func (s fieldSet) owns(steps fieldpath.Path) bool {
	if len(steps) == 0 || len(s) == 0 {
		return true
	}
	_, value, _ := strings.Cut(steps[0].Item, "=")
	for key, inner := range s {
		matches := key == "f:"+steps[0].Name
		if steps[0].Item != "" {
			matches = strings.HasPrefix(key, "k:") && strings.Contains(key, `"`+value)
		}
		if matches && inner.owns(steps[1:]) {
			return true
		}
	}
	return false
}
