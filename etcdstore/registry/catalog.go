package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrUnknownType means that a name matches no resource, or more than one.
var ErrUnknownType = errors.New("unknown resource type")

// Catalog is the resources of one cluster.
type Catalog struct {
	layout Layout
	// unseen holds the optional built-in resources of which no object was seen.
	unseen     map[Resource]bool
	types      []*Type
	byResource map[Resource]*Type
	byKind     map[schema.GroupKind]*Type
}

// NewCatalog starts with the built-in resources.
func NewCatalog(layout Layout) *Catalog {
	c := &Catalog{layout: layout, unseen: map[Resource]bool{}, byResource: map[Resource]*Type{}, byKind: map[schema.GroupKind]*Type{}}
	table := slices.Concat(builtins, optionalBuiltins)
	if slices.ContainsFunc(layout.prefixes, isOpenShift) {
		table = append(table, openShiftBuiltins...)
	}
	for i := range table {
		c.Add(table[i].asType())
	}
	for _, b := range optionalBuiltins {
		c.unseen[b.resource] = true
	}
	return c
}

// Builtin is [Layout.Builtin] for the catalog's cluster.
func (c *Catalog) Builtin(resource Resource) bool { return c.layout.Builtin(resource) }

// Add adds a resource unless the catalog has it already.
func (c *Catalog) Add(t *Type) {
	if c.byResource[t.Resource] != nil {
		return
	}
	c.types = append(c.types, t)
	c.byResource[t.Resource] = t
	if t.Kind != "" {
		c.byKind[schema.GroupKind{Group: t.Resource.Group(), Kind: t.Kind}] = t
	}
}

// AddSeen notes that a resource has an object. If the catalog lacks the resource, as when its CRD is gone, it is added.
// apiVersion and kind may be empty.
func (c *Catalog) AddSeen(ref Ref, apiVersion, kind string) {
	delete(c.unseen, ref.Resource)
	if c.byResource[ref.Resource] == nil {
		c.Add(&Type{
			Resource: ref.Resource, Kind: kind, Singular: strings.ToLower(kind),
			Version: apiVersion[strings.LastIndex(apiVersion, "/")+1:], Namespaced: ref.Namespace != "",
		})
	}
}

// Types lists the built-in resources, then the others.
func (c *Catalog) Types() []*Type { return slices.Clone(c.types) }

// Type returns nil for a resource that the catalog lacks.
func (c *Catalog) Type(resource Resource) *Type { return c.byResource[resource] }

// ForKind finds the resource that an owner reference points at, or nil.
func (c *Catalog) ForKind(apiVersion, kind string) *Type {
	return c.byKind[schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()]
}

// Find takes a name as kubectl does: plural, singular, kind or short name, with or without version and group.
// A built-in resource wins over a custom one. Two custom ones are an error, where kubectl would pick one.
// A built-in resource that the cluster may not serve wins only if it has objects: "workloads" is Kueue's on most clusters.
func (c *Catalog) Find(name string) (*Type, error) {
	short, qualifier, _ := strings.Cut(strings.ToLower(name), ".")
	var matches, unseen []*Type
	for _, t := range c.types {
		switch {
		case !t.isCalled(short) || !t.isIn(qualifier):
		case string(t.Resource) == name:
			return t, nil
		case c.unseen[t.Resource]:
			unseen = append(unseen, t)
		case c.Builtin(t.Resource):
			return t, nil
		default:
			matches = append(matches, t)
		}
	}
	if len(matches) == 0 {
		matches = unseen
	}
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("%w: this cluster has no %q", ErrUnknownType, name)
	case 1:
		return matches[0], nil
	}
	names := make([]string, len(matches))
	for i, t := range matches {
		names[i] = string(t.Resource)
	}
	return nil, fmt.Errorf("%w: %q could be %s", ErrUnknownType, name, strings.Join(names, " or "))
}

func (t *Type) isCalled(name string) bool {
	return name != "" && (name == t.Resource.Plural() || name == t.Singular || strings.EqualFold(name, t.Kind) || slices.Contains(t.ShortNames, name))
}

func (t *Type) isIn(qualifier string) bool {
	group := t.Resource.Group()
	if qualifier == "" || strings.HasPrefix(group+".", qualifier+".") {
		return true
	}
	version, rest, _ := strings.Cut(qualifier, ".")
	return versionPattern.MatchString(version) && rest == group
}
