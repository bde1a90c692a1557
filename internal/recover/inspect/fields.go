// Package inspect answers what changed and what takes the space: an object's history, the
// difference between two views, and a database's statistics. It also searches fields, decodes single values and
// salvages damaged files. It never writes to etcd.
package inspect

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// Field is one field that differs. Old and New are JSON values, nil where the field is absent.
type Field struct {
	Path string `json:"path"`
	Old  any    `json:"old,omitempty"`
	New  any    `json:"new,omitempty"`

	steps fieldpath.Path
}

// Under reports whether the field is the one that names lead to, or lies inside it.
func (f Field) Under(names ...string) bool { return f.steps.Under(names...) }

// appendFields appends the fields in which two JSON values differ. A map that was added or removed is listed field by field,
// but a list's item that was added or removed is listed as a whole.
func appendFields(found []Field, steps fieldpath.Path, old, current any) []Field {
	if reflect.DeepEqual(old, current) {
		return found
	}
	oldMap, wasMap := old.(map[string]any)
	newMap, isMap := current.(map[string]any)
	isField := len(steps) == 0 || steps[len(steps)-1].Item == ""
	if (wasMap && isMap) || (isField && ((old == nil && len(newMap) > 0) || (current == nil && len(oldMap) > 0))) {
		names := slices.AppendSeq(slices.Collect(maps.Keys(oldMap)), maps.Keys(newMap))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			found = appendFields(found, append(steps, fieldpath.Step{Name: name}), oldMap[name], newMap[name])
		}
		return found
	}
	oldList, wasList := old.([]any)
	newList, isList := current.([]any)
	if wasList && isList && len(oldList) > 0 && len(newList) > 0 {
		if _, ofMaps := newList[0].(map[string]any); ofMaps {
			return appendItems(found, steps, oldList, newList)
		}
	}
	return append(found, Field{Path: steps.String(), Old: old, New: current, steps: slices.Clone(steps)})
}

// appendItems pairs items by the field that names them, so that an insertion does not change all that follow.
func appendItems(found []Field, steps fieldpath.Path, old, current []any) []Field {
	for _, key := range fieldpath.LabelFields {
		oldLabels, oldItems := labelItems(old, key)
		newLabels, newItems := labelItems(current, key)
		if oldLabels == nil || newLabels == nil {
			continue
		}
		before := len(found)
		for i, label := range oldLabels {
			found = appendFields(found, append(steps, fieldpath.Step{Item: label}), old[i], newItems[label])
		}
		for i, label := range newLabels {
			if oldItems[label] == nil {
				found = appendFields(found, append(steps, fieldpath.Step{Item: label}), nil, current[i])
			}
		}
		if len(found) == before {
			found = append(found, Field{Path: steps.String() + fieldpath.OrderSuffix, Old: oldLabels, New: newLabels, steps: slices.Clone(steps)})
		}
		return found
	}
	for i := range max(len(old), len(current)) {
		found = appendFields(found, append(steps, fieldpath.Step{Item: fmt.Sprint(i)}), itemAt(old, i), itemAt(current, i))
	}
	return found
}

// labelItems gives the labels in order, and the item of each. They are nil unless every item has its own value for key.
func labelItems(items []any, key string) (labels []string, byLabel map[string]any) {
	byLabel = map[string]any{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		value, ok := fields[key].(string)
		label := key + "=" + value
		if !ok || byLabel[label] != nil {
			return nil, nil
		}
		labels = append(labels, label)
		byLabel[label] = item
	}
	return labels, byLabel
}

func itemAt(items []any, i int) any {
	if i >= len(items) {
		return nil
	}
	return items[i]
}

// IsSecretValue is true of all of a Secret but the parts that are known to be harmless.
func IsSecretValue(path fieldpath.Path) bool {
	switch {
	case path.Under("type") || path.Under("immutable") || path.Under("kind") || path.Under("apiVersion"):
		return false
	case path.Under("metadata", "annotations"):
		return len(path) == 2 || served.MayCopySecret(path[2].Name)
	}
	return !path.Under("metadata") || len(path) == 1
}

func hideSecret(fields []Field) {
	for i := range fields {
		if f := &fields[i]; IsSecretValue(f.steps) {
			if f.Old != nil {
				f.Old = served.Hidden
			}
			if f.New != nil {
				f.New = served.Hidden
			}
		}
	}
}
