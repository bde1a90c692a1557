package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Words name a key as kubectl and this tool take it: "pod/web", "-n", "shop". A key that is no API object is its own name.
func (x *Index) Words(key string) []string {
	ref, ok := x.Store.Layout.Parse(key)
	if !ok {
		return []string{key}
	}
	return WordsOf(x.Catalog, ref)
}

// WordsOf is [Index.Words] without an index.
func WordsOf(catalog *registry.Catalog, ref registry.Ref) []string {
	name := string(ref.Resource)
	if t := catalog.Type(ref.Resource); t != nil && catalog.Builtin(ref.Resource) {
		name = cmp.Or(shortNames[ref.Resource], t.Singular)
	}
	if ref.Namespace == "" {
		return []string{name + "/" + ref.Name}
	}
	return []string{name + "/" + ref.Name, "-n", ref.Namespace}
}

var shortNames = map[registry.Resource]string{registry.Volumes: "pv", registry.Claims: "pvc", registry.Definitions: "crd"}

// Name is [Index.Words] for prose.
func (x *Index) Name(key string) string { return strings.Join(x.Words(key), " ") }

// Some names the first few objects, and counts the rest.
func (x *Index) Some(objects []*Object) string {
	var names []string
	for _, o := range objects[:min(len(objects), 3)] {
		names = append(names, x.Name(o.Key))
	}
	if rest := len(objects) - len(names); rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), rest)
	}
	return strings.Join(names, ", ")
}

// Tally counts objects by resource: "configmaps (2), pods (1)".
func Tally(objects []*Object) string {
	counts := map[registry.Resource]int{}
	for _, o := range objects {
		counts[o.Resource]++
	}
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", resource, counts[resource]))
	}
	return strings.Join(parts, ", ")
}
