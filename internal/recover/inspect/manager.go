package inspect

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
)

// soleOwner names the field manager that owns the changed fields of an object, if only one does.
func soleOwner(current registry.Value, changed []Field) string {
	meta, _ := current.ObjectMeta() // with none, the owner is simply not known
	owners := slices.DeleteFunc(meta.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.FieldsV1 == nil || !ownsAny(e.FieldsV1.GetRawBytes(), changed)
	})
	if len(owners) != 1 {
		return ""
	}
	return owners[0].Manager
}

// fieldSet is a FieldsV1 tree: "f:NAME" for a field, and "k:{...}" for a list's item.
type fieldSet map[string]fieldSet

func ownsAny(fieldsV1 []byte, changed []Field) bool {
	var set fieldSet
	if json.Unmarshal(fieldsV1, &set) != nil || len(set) == 0 {
		return false
	}
	owned := &ownedFields{sets: []fieldSet{set}}
	return slices.ContainsFunc(changed, func(f Field) bool { return f.New != nil && owned.has(f.steps) })
}

// ownedFields is the parts of a fieldSet that one path leads to.
type ownedFields struct {
	sets []fieldSet
	// below is filled on first use, so that a long list is gone through once. whole is then set if every field below is owned.
	below map[fieldpath.Step]*ownedFields
	whole bool
}

// anyPosition leads to every item of a list, as FieldsV1 does not tell their positions.
var anyPosition = fieldpath.Step{Item: "*"}

func (o *ownedFields) has(path fieldpath.Path) bool {
	for _, step := range path {
		o.expand()
		if o.whole {
			return true
		}
		if step.Item != "" && !strings.Contains(step.Item, "=") {
			step = anyPosition
		}
		o = o.below[step]
		if o == nil {
			return false
		}
	}
	return true
}

func (o *ownedFields) expand() {
	if o.below != nil {
		return
	}
	o.below = map[fieldpath.Step]*ownedFields{}
	for _, set := range o.sets {
		o.whole = o.whole || len(set) == 0
		for key, inner := range set {
			for _, step := range stepsTo(key) {
				if o.below[step] == nil {
					o.below[step] = &ownedFields{}
				}
				o.below[step].sets = append(o.below[step].sets, inner)
			}
		}
	}
}

// stepsTo lists the ways in which a path can name one key of a fieldSet.
func stepsTo(key string) []fieldpath.Step {
	if name, isField := strings.CutPrefix(key, "f:"); isField {
		return []fieldpath.Step{{Name: name}}
	}
	var fields map[string]any
	if item, isItem := strings.CutPrefix(key, "k:"); !isItem || json.Unmarshal([]byte(item), &fields) != nil {
		return nil
	}
	steps := []fieldpath.Step{anyPosition}
	for _, field := range fieldpath.LabelFields {
		if value, ok := fields[field].(string); ok {
			steps = append(steps, fieldpath.Step{Item: field + "=" + value})
		}
	}
	return steps
}
