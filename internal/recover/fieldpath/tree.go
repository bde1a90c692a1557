package fieldpath

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Get returns the field of a decoded JSON object, or nil if there is none. It fails if a label names several items.
func (p Path) Get(node any) (any, error) {
	for i, step := range p {
		var err error
		if node, _, err = step.child(node); err != nil {
			return nil, fmt.Errorf("%s %w", p[:i+1], err)
		}
	}
	return node, nil
}

// child gives the field or item of node that the step names, or nil. position is the item's index in its list, or -1.
func (s Step) child(node any) (child any, position int, err error) {
	if s.Item == "" {
		fields, _ := node.(map[string]any)
		return fields[s.Name], -1, nil
	}
	items, _ := node.([]any)
	field, label, labelled := strings.Cut(s.Item, "=")
	if !labelled {
		if position, err := strconv.Atoi(s.Item); err == nil && position < len(items) {
			return items[position], position, nil
		}
		return nil, -1, nil
	}
	position = -1
	for i, item := range items {
		if fields, _ := item.(map[string]any); fields[field] == label {
			if position >= 0 {
				return nil, -1, fmt.Errorf("names the items [%d] and [%d]: give one by its position", position, i)
			}
			child, position = item, i
		}
	}
	return child, position, nil
}

// Transfer returns into with the fields at paths as they are in from. A field that from lacks is removed. Neither object is modified.
func Transfer(into, from map[string]any, paths []Path) (map[string]any, error) {
	var result any = into
	for _, path := range paths {
		var err error
		if result, err = path.transfer(0, result, from); err != nil {
			return nil, err
		}
	}
	object, _ := closeGaps(result).(map[string]any)
	return object, nil
}

// gap stands in for a removed item, so that the positions in later paths stay valid.
type gap struct{}

func closeGaps(node any) any {
	switch node := node.(type) {
	case map[string]any:
		fields := make(map[string]any, len(node))
		for name, field := range node {
			fields[name] = closeGaps(field)
		}
		return fields
	case []any:
		items := make([]any, 0, len(node))
		for _, item := range node {
			if item != (gap{}) {
				items = append(items, closeGaps(item))
			}
		}
		return items
	}
	return node
}

// transfer gives the new value of the node that the first depth steps lead to, or nil if that node is removed.
func (p Path) transfer(depth int, into, from any) (any, error) {
	if depth == len(p) || (into == nil && from == nil) {
		return from, nil
	}
	step := p[depth]
	now, position, err := step.child(into)
	if err != nil {
		return nil, fmt.Errorf("%s %w", p[:depth+1], err)
	}
	old, oldPosition, err := step.child(from)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s %w", p[:depth+1], err)
	case now == nil && old == nil:
		return into, nil
	case step.Item != "" && depth+1 < len(p) && (now == nil || old == nil):
		// Part of an item, such as a container that has only an image, would not be valid.
		return nil, fmt.Errorf("only one side has %s, so that item can only be restored whole", p[:depth+1])
	}
	value, err := p.transfer(depth+1, now, old)
	if err != nil {
		return nil, err
	}
	if step.Item == "" {
		return p[:depth].withField(into, step.Name, value, from == nil)
	}
	items, isList := into.([]any)
	items = slices.Clone(items)
	switch {
	case !isList && into != nil:
		return nil, fmt.Errorf("%s is not a list now, so it can only be restored whole", p[:depth])
	case position >= 0 && value == nil:
		items[position] = gap{}
	case position >= 0:
		items[position] = value
	default:
		// An item returns to its old place, as the order of some lists matters.
		items = slices.Insert(items, min(oldPosition, len(items)), value)
	}
	return items, nil
}

// withField sets or removes a field of the map at p. With prune, a map that is left empty goes too.
func (p Path) withField(node any, name string, value any, prune bool) (any, error) {
	old, isMap := node.(map[string]any)
	if !isMap && node != nil {
		return nil, fmt.Errorf("%s has no fields now, so it can only be restored whole", p)
	}
	fields := map[string]any{}
	maps.Copy(fields, old)
	fields[name] = value
	if value == nil {
		delete(fields, name)
	}
	if len(fields) == 0 && (prune || node == nil) {
		return nil, nil
	}
	return fields, nil
}
