// Package inspect answers what changed and what takes the space: an object's history, the
// difference between two views, and a database's statistics. It also decodes single values and
// salvages damaged files. It never writes to etcd.
package inspect

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

// Field is one field that differs. Old and New are JSON values, nil where the field is absent.
type Field struct {
	Path string `json:"path"`
	Old  any    `json:"old,omitempty"`
	New  any    `json:"new,omitempty"`

	steps []step
}

// step is a field's name or, if that is empty, the label of a list's item.
type step struct{ name, item string }

var plainName = regexp.MustCompile(`^[\w#-]+$`)

func pathOf(steps []step) string {
	var b strings.Builder
	for _, s := range steps {
		switch {
		case s.item != "":
			b.WriteString("[" + s.item + "]")
		case plainName.MatchString(s.name):
			b.WriteString("." + s.name)
		default:
			fmt.Fprintf(&b, "[%q]", s.name)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// appendFields compares two JSON values. A map that comes or goes is given field by field, and a list's item whole.
func appendFields(found []Field, steps []step, old, current any) []Field {
	if reflect.DeepEqual(old, current) {
		return found
	}
	oldMap, wasMap := old.(map[string]any)
	newMap, isMap := current.(map[string]any)
	isField := len(steps) == 0 || steps[len(steps)-1].item == ""
	if (wasMap && isMap) || (isField && ((old == nil && len(newMap) > 0) || (current == nil && len(oldMap) > 0))) {
		names := slices.AppendSeq(slices.Collect(maps.Keys(oldMap)), maps.Keys(newMap))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			found = appendFields(found, append(steps, step{name: name}), oldMap[name], newMap[name])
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
	return append(found, Field{Path: pathOf(steps), Old: old, New: current, steps: slices.Clone(steps)})
}

// appendItems pairs items by the field that names them, so that an insertion does not change all that follow.
func appendItems(found []Field, steps []step, old, current []any) []Field {
	for _, key := range []string{"name", "type", "key", "ip"} {
		oldLabels, newLabels := labelItems(old, key), labelItems(current, key)
		if oldLabels == nil || newLabels == nil {
			continue
		}
		before := len(found)
		for i, label := range oldLabels {
			found = appendFields(found, append(steps, step{item: label}), old[i], itemAt(current, slices.Index(newLabels, label)))
		}
		for i, label := range newLabels {
			if !slices.Contains(oldLabels, label) {
				found = appendFields(found, append(steps, step{item: label}), nil, current[i])
			}
		}
		if len(found) == before {
			found = append(found, Field{Path: pathOf(steps) + " (order)", Old: oldLabels, New: newLabels, steps: slices.Clone(steps)})
		}
		return found
	}
	for i := range max(len(old), len(current)) {
		found = appendFields(found, append(steps, step{item: fmt.Sprint(i)}), itemAt(old, i), itemAt(current, i))
	}
	return found
}

// labelItems gives nil unless every item has its own value for key.
func labelItems(items []any, key string) []string {
	labels := make([]string, len(items))
	for i, item := range items {
		fields, _ := item.(map[string]any)
		value, ok := fields[key].(string)
		if labels[i] = key + "=" + value; !ok || slices.Contains(labels[:i], labels[i]) {
			return nil
		}
	}
	return labels
}

func itemAt(items []any, i int) any {
	if i < 0 || i >= len(items) {
		return nil
	}
	return items[i]
}

// hideSecret masks all of a Secret but the parts that are known to be harmless.
func hideSecret(fields []Field) {
	for i := range fields {
		f := &fields[i]
		switch top := f.steps[0].name; {
		case top == "type" || top == "immutable":
		case top == "metadata" && len(f.steps) > 1 && f.steps[1].name != "annotations":
		case top == "metadata" && len(f.steps) > 2 && !served.MayCopySecret(f.steps[2].name):
		default:
			if f.Old != nil {
				f.Old = served.Hidden
			}
			if f.New != nil {
				f.New = served.Hidden
			}
		}
	}
}
