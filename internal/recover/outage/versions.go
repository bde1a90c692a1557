package outage

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// dropsAlphaAtV1 lists the groups whose alpha types had been removed from the API server by the time it served their v1.
var dropsAlphaAtV1 = []string{"policy", "resource.k8s.io", "flowcontrol.apiserver.k8s.io", "discovery.k8s.io"}

// DroppedVersion is the version that an object is stored in, if the API server is known not to read it.
func (x *Outages) DroppedVersion(o *cluster.Object) string {
	version := o.Version()
	if o.Fault != nil || version == "" {
		return ""
	}
	if definition := x.index.Find(cluster.DefinitionRef(o.Resource)).Definition(); definition != nil {
		if slices.Contains(definition.Versions, version) {
			return ""
		}
		return version
	}
	// An API server can read many versions that it does not serve, so an unserved version needs further evidence that it is gone.
	if !x.StoredUnserved(o) {
		return ""
	}
	group := o.Resource.Group()
	switch {
	case !strings.Contains(version, "alpha") && !strings.Contains(version, "beta"):
		return version // it comes from a newer cluster
	case o.Untyped && strings.HasPrefix(version, "v1alpha") && slices.Contains(dropsAlphaAtV1, group) && x.index.Serves(group+"/v1"):
		return version
	case x.UnreadVersionQuote(o) != "":
		return version
	}
	return ""
}

// StoredUnserved reports whether a built-in object is stored in a version that is not served, while its group is.
func (x *Outages) StoredUnserved(o *cluster.Object) bool {
	return strings.Contains(o.APIVersion, "/") && x.index.LacksVersion(o.APIVersion) && x.index.Catalog.Builtin(o.Resource) &&
		x.index.ServesGroup(o.Resource.Group())
}

// UnreadVersionQuote is a condition of the object's namespace in which the API server says that it cannot read that version.
func (x *Outages) UnreadVersionQuote(o *cluster.Object) string {
	if o.Resource == registry.Namespaces {
		return ""
	}
	for _, complaint := range x.complaintsOf(x.index.Find(cluster.NamespaceRef(o.Namespace))) {
		if strings.Contains(complaint, `no kind "`+o.Kind+`" is registered for version "`+o.APIVersion+`"`) {
			return complaint
		}
	}
	return ""
}
