package cluster

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// The API server keeps an APIService for every group and version that it serves, so etcd shows those.

// Serves reports whether an apiVersion has an APIService.
func (x *Index) Serves(apiVersion string) bool { return x.served[apiVersion] }

// ServesGroup reports whether any version of a group has an APIService.
func (x *Index) ServesGroup(group string) bool { return x.served[group+"/"] }

// LacksVersion reports whether an apiVersion is known not to be served: it has no APIService.
// If even the core group has none, APIServices are missing from this view, and nothing is known.
func (x *Index) LacksVersion(apiVersion string) bool { return x.served["v1"] && !x.served[apiVersion] }

func (x *Index) addServed(api *Object) {
	version, group, _ := strings.Cut(api.Name, ".")
	x.served[group+"/"] = true
	x.served[schema.GroupVersion{Group: group, Version: version}.String()] = true
}

// ServedVersions lists the versions in which a resource is known to be served. stored is that of one of its objects.
func (x *Index) ServedVersions(t *registry.Type, stored string) []string {
	if t.Definition != nil {
		return slices.Clone(t.Definition.Served)
	}
	// A group's newest version may be served before this resource has joined it, so the stored one counts first.
	if stored != "" && !x.LacksVersion(schema.GroupVersion{Group: t.Resource.Group(), Version: stored}.String()) {
		return []string{stored}
	}
	return []string{t.Version}
}

// VersionIsGone reports whether a reference names its kind in a version that is not served, which no controller can look up.
func (x *Index) VersionIsGone(apiVersion, kind string) bool {
	t, name := x.Catalog.ForKind(apiVersion, kind), schema.FromAPIVersionAndKind(apiVersion, kind)
	if t != nil && t.Definition != nil {
		return !slices.Contains(t.Definition.Served, name.Version)
	}
	return (name.Group == "extensions" || (t != nil && x.Catalog.Builtin(t.Resource))) && x.LacksVersion(apiVersion)
}

// KindIsGone reports whether a kind is known not to be served in that version: its CRD is gone, or lacks the version.
func (x *Index) KindIsGone(apiVersion, kind string) bool {
	if t := x.Catalog.ForKind(apiVersion, kind); t != nil {
		return x.VersionIsGone(apiVersion, kind) || (x.IsCustom(t.Resource) && x.Find(DefinitionRef(t.Resource)) == nil)
	}
	// The kind is unknown: either its CRD is gone, or an API server has it and this build does not.
	group := schema.FromAPIVersionAndKind(apiVersion, kind).Group
	hidden := slices.ContainsFunc(x.All(registry.Definitions), func(crd *Object) bool {
		return crd.Opaque() && registry.Resource(crd.Name).Group() == group
	})
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io") && !x.aggregated[group] && !hidden
}
