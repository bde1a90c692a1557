// Package reversal takes changes of one object back, field by field, and keeps what others have changed since. It has no I/O.
//
// It needs no schema: an object's managedFields say how its lists are keyed, for built-in kinds and custom resources alike.
package reversal

import (
	"reflect"
	"slices"

	smd "sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
)

// Object is a decoded object, in its stored version.
type Object = map[string]any

// Step is one write.
type Step struct{ Before, After Object }

// Field is one field that goes back. Now and Back are JSON values, nil where the field is absent.
type Field struct {
	Path      fieldpath.Path
	Now, Back any

	at smd.Path
}

// Conflict is a field that a step changed from Back to Changed, and that someone has written since.
type Conflict struct {
	Field
	Changed any
	// Claimed is set if it still has that value, which the other writer gave it too.
	Claimed bool
}

// Refusal is a field that the API server would not let go back.
type Refusal struct {
	Field
	// Why also says what to do.
	Why string
}

// Result is an object with some steps taken back.
type Result struct {
	Object Object
	// Fields are those in which Object differs from the one that was given.
	Fields []Field
	// Conflicts stay as they are, unless they were to be overwritten. Refusals always stay.
	Conflicts []Conflict
	Refusals  []Refusal
}

// Undo takes steps, which are oldest first, back from the object as it is now. It modifies none of its arguments.
func Undo(now Object, steps []Step, overwrite bool) (Result, error) {
	owners, err := readOwners(now, steps)
	if err != nil {
		return Result{}, err
	}
	m := &merger{now: now, owners: owners, overwrite: overwrite}
	m.result.Object, _ = m.undo(nil, now, transitionsOf(steps)).(Object)
	m.result.Object, err = owners.takeBack(m.result, overwrite)
	return m.result, err
}

func transitionsOf(steps []Step) []transition {
	transitions := make([]transition, len(steps))
	for i, step := range steps {
		transitions[i] = transition{before: step.Before, after: step.After, step: i}
	}
	return transitions
}

// Difference is a field in which an object differs from an earlier state.
type Difference struct {
	Path fieldpath.Path
	// Managers own it now. A field that was removed has none.
	Managers []string
}

// Differences lists what a write changed, without the status and what else Kubernetes keeps up to date.
func Differences(step Step) ([]Difference, error) {
	owners, err := readOwners(step.After, []Step{step})
	if err != nil {
		return nil, err
	}
	m := &merger{owners: owners}
	m.undo(nil, step.After, transitionsOf([]Step{step}))
	var differences []Difference
	for _, field := range m.result.Fields {
		difference := Difference{Path: field.Path}
		if field.Now != nil {
			difference.Managers = owners.now.managersOf(field.at)
		}
		differences = append(differences, difference)
	}
	return differences, nil
}

// transition is what one step, or several in a row, did to one field. step is the last of them.
type transition struct {
	before, after any
	step          int
}

// squash drops the transitions that changed nothing, and joins those that no other writer came between.
func squash(transitions []transition) (joined []transition) {
	for _, t := range transitions {
		if same(t.before, t.after) {
			continue
		}
		if last := len(joined) - 1; last >= 0 && same(joined[last].after, t.before) {
			t.before = joined[last].before
			joined = joined[:last]
		}
		if !same(t.before, t.after) {
			joined = append(joined, t)
		}
	}
	return joined
}

func same(a, b any) bool { return reflect.DeepEqual(a, b) }

func child(at smd.Path, element smd.PathElement) smd.Path { return append(slices.Clip(at), element) }
