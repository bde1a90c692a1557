package reversal

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	smd "sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// merger is one walk over an object.
type merger struct {
	// now is nil if what the API server would refuse does not matter.
	now       Object
	owners    *owners
	overwrite bool
	result    Result
}

// bags are the maps whose entries have nothing to do with one another. Any other map that was added or removed counts as one value:
// a probe that keeps only its period would not be valid.
var bags = []string{"metadata", "spec", "labels", "annotations", "data", "binaryData", "nodeSelector", "resources", "limits", "requests", "hard"}

var bookkeeping = []string{"managedFields", "generation", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"}

func isLeftToKubernetes(path fieldpath.Path) bool {
	switch {
	case len(path) == 2 && path.Under("metadata"):
		return slices.Contains(bookkeeping, path[1].Name)
	case len(path) == 3 && path.Under("metadata", "annotations"):
		return generated.IsControllerAnnotation(path[2].Name)
	}
	return path.Under("status")
}

// undo gives the value that a field has once the transitions are taken back.
func (m *merger) undo(at smd.Path, now any, transitions []transition) any {
	transitions = squash(transitions)
	if len(transitions) == 0 {
		return now
	}
	path := readable(at)
	if isLeftToKubernetes(path) {
		return now
	}
	values := valuesOf(now, transitions)
	if m.hasFields(path, values) {
		return m.undoFields(at, now, transitions)
	}
	if identify := m.owners.identifier(at, values); identify != nil {
		return m.undoItems(at, now, transitions, identify)
	}
	if path.Under("metadata", "annotations", corev1.LastAppliedConfigAnnotation) {
		return m.settle(Field{Path: path, Now: now, Back: undoManifest(now, transitions), at: at})
	}
	return m.undoWhole(Field{Path: path, Now: now, at: at}, transitions)
}

func valuesOf(now any, transitions []transition) []any {
	values := []any{now}
	for _, t := range transitions {
		values = append(values, t.before, t.after)
	}
	return values
}

// hasFields reports whether the values are maps whose entries can go back one by one.
func (m *merger) hasFields(path fieldpath.Path, values []any) bool {
	// A CRD is stored in a version that moves its schemas about, so parts of two specs do not fit together.
	if len(path) == 1 && path.Under("spec") && m.now["kind"] == definitionKind {
		return false
	}
	isBag := len(path) > 0 && slices.Contains(bags, path[len(path)-1].Name)
	return !slices.ContainsFunc(values, func(value any) bool {
		_, isMap := value.(Object)
		return !isMap && (value != nil || !isBag)
	})
}

func (m *merger) undoFields(at smd.Path, now any, transitions []transition) any {
	fields := Object{}
	maps.Copy(fields, asObject(now))
	var names []string
	for _, t := range transitions {
		names = slices.AppendSeq(names, maps.Keys(asObject(t.before)))
		names = slices.AppendSeq(names, maps.Keys(asObject(t.after)))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		inner := within(transitions, func(value any) any { return asObject(value)[name] })
		back := m.undo(child(at, smd.FieldNameElement(name)), fields[name], inner)
		switch {
		case back != nil:
			fields[name] = back
		case fields[name] != nil:
			delete(fields, name)
		}
	}
	if len(fields) == 0 && (now == nil || transitions[0].before == nil) {
		return nil
	}
	return fields
}

func asObject(value any) Object {
	fields, _ := value.(Object)
	return fields
}

// within narrows transitions to one part of their values.
func within(transitions []transition, part func(value any) any) []transition {
	inner := make([]transition, len(transitions))
	for i, t := range transitions {
		inner[i] = transition{before: part(t.before), after: part(t.after), step: t.step}
	}
	return inner
}

// undoWhole takes back the last transition of a field that has no parts, or that came or went as a whole, and then the earlier ones.
func (m *merger) undoWhole(field Field, transitions []transition) any {
	first, last := transitions[0], transitions[len(transitions)-1]
	untouched := same(field.Now, last.after)
	field.Back = first.before
	switch {
	case !untouched && same(field.Now, first.before):
		return field.Now
	case untouched && !m.owners.claimedAfter(last.step, field.at):
		inner := &merger{now: m.now, owners: m.owners, overwrite: m.overwrite}
		field.Back = inner.undo(field.at, last.before, transitions[:len(transitions)-1])
		m.result.Conflicts = append(m.result.Conflicts, inner.result.Conflicts...)
		return m.settle(field)
	}
	m.result.Conflicts = append(m.result.Conflicts, Conflict{Field: field, Changed: last.after, Claimed: untouched})
	if m.overwrite {
		return m.settle(field)
	}
	return field.Now
}

// settle records that a field goes back, unless the API server would refuse that.
func (m *merger) settle(field Field) any {
	if same(field.Now, field.Back) {
		return field.Now
	}
	if why := whyRefused(m.now, field); why != "" {
		m.result.Refusals = append(m.result.Refusals, Refusal{Field: field, Why: why})
		return field.Now
	}
	m.result.Fields = append(m.result.Fields, field)
	return field.Back
}

// undoManifest takes changes back inside the annotation in which kubectl apply keeps the last manifest. Every later apply rewrites
// that, so it has no conflicts of its own: the fields that it describes have them.
func undoManifest(now any, transitions []transition) any {
	if len(transitions) == 1 && same(now, transitions[0].after) {
		return transitions[0].before
	}
	decode := func(value any) any {
		var manifest Object
		if text, _ := value.(string); kjson.Unmarshal([]byte(text), &manifest) != nil {
			return Object{}
		}
		return manifest
	}
	inner := &merger{owners: &owners{keys: smd.NewSet()}}
	manifest := inner.undo(nil, decode(now), within(transitions, decode))
	text, err := json.Marshal(manifest)
	if err != nil || len(inner.result.Fields) == 0 || asObject(manifest)["kind"] == nil {
		return now
	}
	return string(text) + "\n"
}
