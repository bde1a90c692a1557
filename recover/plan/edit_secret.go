package plan

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/internal/recover/bounds"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// changedAndHidden stands for a new value, so that a diff still shows which ones change.
const changedAndHidden = "<hidden, changed>"

// OfSecret reports whether the object is a Secret.
func (e Edit) OfSecret() bool { return isSecret(e.Before) }

func isSecret(object []byte) bool {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Type       any    `json:"type"`
	}
	_ = json.Unmarshal(object, &head) // whoever reads the object reports that it is none
	// The API server fills in a missing kind from the key.
	return (head.Kind == "Secret" && (head.APIVersion == "v1" || head.APIVersion == "")) || (head.Kind == "" && head.Type != nil)
}

// secretValue is one value of a Secret, by its name in the map that holds it before and after an edit. Either map may be nil.
type secretValue struct {
	before, after map[string]any
	name          string
}

func (v secretValue) changes() bool { return !reflect.DeepEqual(v.before[v.name], v.after[v.name]) }

func hideValues(v secretValue) {
	_, had := v.before[v.name]
	if _, has := v.after[v.name]; has && had && v.changes() {
		v.after[v.name] = changedAndHidden
	} else if has {
		v.after[v.name] = served.Hidden
	}
	if had {
		v.before[v.name] = served.Hidden
	}
}

// dropUnchanged leaves the edit the same, as that is only the difference between the two.
func dropUnchanged(v secretValue) {
	if !v.changes() {
		delete(v.before, v.name)
		delete(v.after, v.name)
	}
}

// rewriteSecret calls rewrite for each value of a Secret, and reports whether the edit changes any. Other objects come back as they are.
func rewriteSecret(before, after []byte, rewrite func(secretValue)) (_, _ []byte, changes bool, _ error) {
	if !isSecret(before) {
		return before, after, false, nil
	}
	if err := errors.Join(bounds.CheckNesting(before), bounds.CheckNesting(after)); err != nil {
		return nil, nil, false, err
	}
	var old, edited map[string]any
	if err := errors.Join(json.Unmarshal(before, &old), json.Unmarshal(after, &edited)); err != nil {
		return nil, nil, false, err
	}
	for _, value := range secretValues(old, edited) {
		changes = changes || value.changes()
		rewrite(value)
	}
	before, beforeErr := json.Marshal(old)
	after, afterErr := json.Marshal(edited)
	return before, after, changes, errors.Join(beforeErr, afterErr)
}

// secretValues lists all of a Secret but the parts that are known to be harmless.
func secretValues(before, after map[string]any) (values []secretValue) {
	for _, field := range entries(before, after) {
		switch field.name {
		case "apiVersion", "kind", "type", "immutable":
		case "metadata":
			old, edited, _ := field.asMaps()
			old, edited, _ = secretValue{old, edited, "annotations"}.asMaps()
			values = append(values, slices.DeleteFunc(entries(old, edited), func(v secretValue) bool { return !served.MayCopySecret(v.name) })...)
		default:
			if old, edited, ok := field.asMaps(); ok {
				values = append(values, entries(old, edited)...)
			} else {
				values = append(values, field)
			}
		}
	}
	return values
}

// asMaps reports false if the value is anything but a map or absent, before or after.
func (v secretValue) asMaps() (before, after map[string]any, ok bool) {
	before, wasMap := v.before[v.name].(map[string]any)
	after, isMap := v.after[v.name].(map[string]any)
	return before, after, (wasMap || v.before[v.name] == nil) && (isMap || v.after[v.name] == nil)
}

func entries(before, after map[string]any) (values []secretValue) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		values = append(values, secretValue{before, after, name})
	}
	return values
}
