package reversal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	smd "sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// manager is what tells one entry of managedFields from another.
type manager struct{ name, operation, subresource, apiVersion string }

func managerOf(entry Object) manager {
	text := func(field string) string {
		content, _ := entry[field].(string)
		return content
	}
	m := manager{name: text("manager"), operation: text("operation"), subresource: text("subresource")}
	if m.operation == "Update" {
		m.apiVersion = text("apiVersion")
	}
	return m
}

// ownership is the managedFields of one state.
type ownership struct {
	entries []Object
	fields  map[manager]*smd.Set
}

func readOwnership(object Object) (ownership, error) {
	o := ownership{fields: map[manager]*smd.Set{}}
	for _, item := range asList(asObject(object["metadata"])["managedFields"]) {
		entry, fields := asObject(item), smd.NewSet()
		if entry["fieldsV1"] != nil {
			text, err := json.Marshal(entry["fieldsV1"])
			if err == nil {
				err = fields.FromJSON(bytes.NewReader(text))
			}
			if err != nil {
				return o, fmt.Errorf("its managedFields cannot be read: %w", err)
			}
		}
		o.entries = append(o.entries, entry)
		o.fields[managerOf(entry)] = fields
	}
	return o, nil
}

func (o ownership) of(m manager) *smd.Set {
	if fields := o.fields[m]; fields != nil {
		return fields
	}
	return smd.NewSet()
}

func (o ownership) holders(at smd.Path) sets.Set[manager] {
	holders := sets.New[manager]()
	for m, fields := range o.fields {
		if fields.Has(at) {
			holders.Insert(m)
		}
	}
	return holders
}

// managersOf names those that own a field, a part of it, or a value that it is part of.
func (o ownership) managersOf(at smd.Path) []string {
	names := sets.New[string]()
	for m, fields := range o.fields {
		for depth := len(at); depth > 0; depth-- {
			isWhole := fields.Has(at[:depth]) && under(fields, at[:depth]).Empty()
			if isWhole || reaches(fields, at) {
				names.Insert(m.name)
			}
		}
	}
	return sets.List(names)
}

func under(fields *smd.Set, at smd.Path) *smd.Set {
	for _, element := range at {
		fields = fields.WithPrefix(element)
	}
	return fields
}

func reaches(fields *smd.Set, at smd.Path) bool { return fields.Has(at) || !under(fields, at).Empty() }

// owners is the ownership of an object now, and on both sides of each step.
type owners struct {
	current Object
	now     ownership
	steps   []ownedStep
	// keys has every field that anyone owns in any of those states.
	keys *smd.Set
}

type ownedStep struct {
	Step
	before, after ownership
	// claimed are the fields that a manager has come to own since, other than by a later step.
	claimed *smd.Set
}

func (s ownedStep) gained(m manager) *smd.Set { return s.after.of(m).Difference(s.before.of(m)) }

func readOwners(now Object, steps []Step) (*owners, error) {
	o := &owners{current: now, steps: make([]ownedStep, len(steps)), keys: smd.NewSet()}
	var err error
	read := func(object Object) (state ownership) {
		if err == nil {
			state, err = readOwnership(object)
		}
		for _, fields := range state.fields {
			o.keys = o.keys.Union(fields)
		}
		return state
	}
	o.now = read(now)
	others := maps.Clone(o.now.fields)
	for i, step := range slices.Backward(steps) {
		s := ownedStep{Step: step, before: read(step.Before), after: read(step.After), claimed: smd.NewSet()}
		for m, fields := range others {
			s.claimed = s.claimed.Union(fields.Difference(s.after.of(m)))
			others[m] = fields.Difference(s.gained(m))
		}
		o.steps[i] = s
	}
	return o, err
}

// claimedAfter reports whether someone has set a field since a step, even if to the value that it had.
func (o *owners) claimedAfter(step int, at smd.Path) bool {
	return step < len(o.steps) && reaches(o.steps[step].claimed, at)
}

// takeBack gives the result's object with the managedFields that it would have without the steps. The next server-side apply
// then conflicts, and prunes, as it would have.
func (o *owners) takeBack(result Result, overwrite bool) (Object, error) {
	var overwritten []smd.Path
	for _, conflict := range result.Conflicts {
		if overwrite {
			overwritten = append(overwritten, conflict.at)
		}
	}
	entries, fields := slices.Clone(o.now.entries), map[manager]*smd.Set{}
	for m := range o.now.fields {
		fields[m] = smd.NewSet()
	}
	for _, s := range slices.Backward(o.steps) {
		for _, entry := range s.before.entries {
			if m := managerOf(entry); fields[m] == nil {
				fields[m] = smd.NewSet()
				entries = append(entries, entry)
			}
		}
	}
	for at := range o.keys.All() {
		for m := range o.holdersOnceBack(at, result.Object, liesIn(at, overwritten)) {
			fields[m].Insert(at)
		}
	}
	return o.write(result.Object, entries, fields)
}

// holdersOnceBack follows one field back through the steps, as its value went, and gives those who owned it at that value.
func (o *owners) holdersOnceBack(at smd.Path, back Object, overwritten bool) sets.Set[manager] {
	valueIn := func(object Object) any {
		value := valueAt(object, at)
		if hasParts := !under(o.keys, at).Empty(); hasParts && value != nil {
			return true // to own a map or an item is only to own that it exists
		}
		return value
	}
	holders, value := o.now.holders(at), valueIn(o.current)
	gainers := sets.New[manager]()
	for _, s := range slices.Backward(o.steps) {
		before, after := s.before.holders(at), s.after.holders(at)
		changes, isLatest := !same(valueIn(s.Before), valueIn(s.After)), same(value, valueIn(s.After))
		if changes && !isLatest && !overwritten {
			break
		}
		gainers = gainers.Union(after.Difference(before))
		if changes {
			holders = before
			value = valueIn(s.Before)
		} else if isLatest {
			holders = holders.Difference(after.Difference(before)).Union(before.Difference(after))
		}
	}
	others := o.now.holders(at).Difference(gainers)
	switch {
	case same(value, valueIn(back)):
		return holders
	case valueIn(back) == nil:
		return nil
	case others.Len() > 0:
		return others
	}
	return o.now.holders(at)
}

func liesIn(at smd.Path, places []smd.Path) bool {
	return slices.ContainsFunc(places, func(place smd.Path) bool { return len(at) >= len(place) && at[:len(place)].Equals(place) })
}

// write gives the object with these entries, less those that are left with no field.
func (o *owners) write(object Object, entries []Object, fields map[manager]*smd.Set) (Object, error) {
	var written []any
	for _, entry := range entries {
		m := managerOf(entry)
		switch {
		case o.now.fields[m] != nil && o.now.fields[m].Equals(fields[m]):
			written = append(written, entry)
		case !fields[m].Empty():
			var tree Object
			text, err := fields[m].ToJSON()
			if err == nil {
				err = json.Unmarshal(text, &tree)
			}
			if err != nil {
				return nil, err
			}
			entry = maps.Clone(entry)
			entry["fieldsV1"] = tree
			written = append(written, entry)
		}
	}
	metadata := Object{}
	maps.Copy(metadata, asObject(object["metadata"]))
	metadata["managedFields"] = written
	if len(written) == 0 {
		delete(metadata, "managedFields")
	}
	object = maps.Clone(object)
	object["metadata"] = metadata
	return object, nil
}
