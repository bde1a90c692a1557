package reversal

import (
	"fmt"
	"slices"
	"strings"

	smd "sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
)

// identifier names an item of a list, as managedFields would.
type identifier func(item any) smd.PathElement

func byValue(item any) smd.PathElement { return smd.ValueElement(value.NewValueInterface(item)) }

func byFields(names ...string) identifier {
	return func(item any) smd.PathElement {
		var key []value.Field
		for _, name := range names {
			if field := asObject(item)[name]; field != nil {
				key = append(key, value.Field{Name: name, Value: value.NewValueInterface(field)})
			}
		}
		return smd.KeyElement(key...)
	}
}

// identifierOf gives the way in which an element names its item. It is nil if the element names a field.
func identifierOf(element smd.PathElement) identifier {
	if element.Value != nil {
		return byValue
	}
	if element.Key == nil {
		return nil
	}
	var names []string
	for _, field := range *element.Key {
		names = append(names, field.Name)
	}
	return byFields(names...)
}

// identifier finds what tells the items of some lists apart. It is nil if nothing does, or if the values are no lists.
// Where managedFields have no keys, as for most lists of custom resources, it goes by the names that diff goes by.
func (o *owners) identifier(at smd.Path, values []any) identifier {
	if slices.ContainsFunc(values, func(v any) bool { return v != nil && asList(v) == nil }) {
		return nil
	}
	var candidates []identifier
	inner := under(o.keys, at)
	for _, element := range slices.Concat(slices.Collect(inner.Members.All()), slices.Collect(inner.Children.All())) {
		if identify := identifierOf(element); identify != nil {
			candidates = append(candidates, identify)
			break
		}
	}
	if readable(at).Under("metadata", "finalizers") {
		candidates = append(candidates, byValue)
	}
	for _, name := range fieldpath.LabelFields {
		candidates = append(candidates, byFields(name))
	}
	for _, identify := range candidates {
		if !slices.ContainsFunc(values, func(v any) bool { return !identify.tellsApart(asList(v)) }) {
			return identify
		}
	}
	return nil
}

func (identify identifier) tellsApart(items []any) bool {
	seen := map[string]bool{}
	for _, item := range items {
		element := identify(item)
		if seen[element.String()] || (element.Key != nil && len(*element.Key) == 0) {
			return false
		}
		seen[element.String()] = true
	}
	return true
}

func asList(v any) []any {
	items, _ := v.([]any)
	return items
}

// keyedList is a list by the names of its items.
type keyedList struct {
	order []string
	items map[string]any
}

func (identify identifier) index(list any) keyedList {
	keyed := keyedList{items: map[string]any{}}
	for _, item := range asList(list) {
		name := identify(item).String()
		keyed.order = append(keyed.order, name)
		keyed.items[name] = item
	}
	return keyed
}

// listTransition is a transition of a list that is keyed.
type listTransition struct {
	before, after keyedList
	step          int
}

func (m *merger) undoItems(at smd.Path, now any, transitions []transition, identify identifier) any {
	list := identify.index(now)
	keyed := make([]listTransition, len(transitions))
	for i, t := range transitions {
		keyed[i] = listTransition{identify.index(t.before), identify.index(t.after), t.step}
	}
	m.undoOrder(at, list, keyed)
	done := map[string]bool{}
	for _, t := range keyed {
		for _, side := range []keyedList{t.before, t.after} {
			for position, name := range side.order {
				if done[name] {
					continue
				}
				done[name] = true
				back := m.undo(child(at, identify(side.items[name])), list.items[name], transitionsOfItem(keyed, name))
				list.set(name, back, side.order[:position])
			}
		}
	}
	items := []any{}
	for _, name := range list.order {
		if item := list.items[name]; item != nil {
			items = append(items, item)
		}
	}
	if len(items) == 0 && (now == nil || transitions[0].before == nil) {
		return nil
	}
	return items
}

func transitionsOfItem(keyed []listTransition, name string) []transition {
	inner := make([]transition, len(keyed))
	for i, t := range keyed {
		inner[i] = transition{t.before.items[name], t.after.items[name], t.step}
	}
	return inner
}

// set replaces an item, or removes it if it is nil. One that returns goes behind the last of those that stood before it, as the
// order of some lists matters.
func (l *keyedList) set(name string, item any, stoodBefore []string) {
	if _, listed := l.items[name]; !listed && item != nil {
		position := 0
		for _, earlier := range slices.Backward(stoodBefore) {
			if position = slices.Index(l.order, earlier) + 1; position > 0 {
				break
			}
		}
		l.order = slices.Insert(l.order, position, name)
	} else if !listed {
		return
	}
	l.items[name] = item
}

// undoOrder takes back changes of the order among the items that were there throughout. It rearranges now.
func (m *merger) undoOrder(at smd.Path, now keyedList, keyed []listTransition) {
	lasts := func(name string) bool {
		return now.items[name] != nil && !slices.ContainsFunc(keyed, func(t listTransition) bool {
			return t.before.items[name] == nil || t.after.items[name] == nil
		})
	}
	orderIn := func(list keyedList) []string {
		return slices.DeleteFunc(slices.Clone(list.order), func(name string) bool { return !lasts(name) })
	}
	var orders []transition
	for _, t := range keyed {
		orders = append(orders, transition{orderIn(t.before), orderIn(t.after), t.step})
	}
	if orders = squash(orders); len(orders) == 0 {
		return
	}
	order := child(at, smd.FieldNameElement("#order"))
	back, _ := m.undoWhole(Field{Path: readable(order), Now: orderIn(now), at: order}, orders).([]string)
	for i, name := range now.order {
		if lasts(name) {
			now.order[i] = back[0]
			back = back[1:]
		}
	}
}

// readable gives a path as diff and history print it.
func readable(at smd.Path) fieldpath.Path {
	path := make(fieldpath.Path, len(at))
	for i, element := range at {
		switch {
		case element.FieldName != nil:
			path[i].Name = *element.FieldName
		case element.Key != nil:
			var parts []string
			for _, field := range *element.Key {
				parts = append(parts, fmt.Sprintf("%s=%v", field.Name, field.Value.Unstructured()))
			}
			path[i].Item = strings.Join(parts, ",")
		case element.Value != nil:
			path[i].Item = fmt.Sprint((*element.Value).Unstructured())
		}
	}
	return path
}

// valueAt is nil if the object lacks the field.
func valueAt(node any, at smd.Path) any {
	for _, element := range at {
		if element.FieldName != nil {
			node = asObject(node)[*element.FieldName]
			continue
		}
		identify, items := identifierOf(element), asList(node)
		position := slices.IndexFunc(items, func(item any) bool { return identify != nil && identify(item).Equals(element) })
		if position < 0 {
			return nil
		}
		node = items[position]
	}
	return node
}
