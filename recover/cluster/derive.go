package cluster

import (
	"maps"
	"slices"
	"strings"
)

// With returns the index as it would be after some writes and deletes, without reading anything. Make the written
// objects with [Read]. Every other object is shared, and so is the clock. Its Store still shows the cluster as it is.
func (x *Index) With(written []*Object, deletedKeys []string) *Index {
	if len(written) == 0 && len(deletedKeys) == 0 {
		return x
	}
	changed := make(map[string]*Object, len(written)+len(deletedKeys))
	for _, key := range deletedKeys {
		changed[key] = nil
	}
	for _, o := range written {
		changed[o.Key] = o
	}
	derived := assemble(x.Store, x.Status, x.objectsAfter(changed))
	derived.Clock = x.Clock
	derived.lastSeen = x.lastSeen
	derived.values = x.values
	derived.bootstrap = x.bootstrap
	return derived
}

// objectsAfter lists the objects in key order, after some have been replaced or, where the new one is nil, deleted.
func (x *Index) objectsAfter(changed map[string]*Object) []*Object {
	objects, rest := make([]*Object, 0, len(x.objects)+len(changed)), x.objects
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		i, existed := slices.BinarySearchFunc(rest, key, func(o *Object, key string) int { return strings.Compare(o.Key, key) })
		objects = append(objects, rest[:i]...)
		rest = rest[i:]
		if existed {
			rest = rest[1:]
		}
		if o := changed[key]; o != nil {
			objects = append(objects, o)
		}
	}
	return append(objects, rest...)
}
