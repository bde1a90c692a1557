package kubeapi

import (
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/internal/upgrade"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// typesVersion is that of the Go types in this build. etcd does not record the cluster's own.
var typesVersion = version.Info{Major: "1", Minor: "37", GitVersion: "v1.37.0+etcdrescue"}

func serves(resource served.Resource, version schema.GroupVersion) bool {
	return resource.Resource.Group() == version.Group && slices.Contains(resource.Versions, version.Version)
}

// upgradesTo reports whether a client that asks for this version can have it, though discovery lists only the stored one.
func upgradesTo(resource served.Resource, version schema.GroupVersion) bool {
	return resource.Resource.Group() == version.Group && upgrade.Reaches(resource.Type, version.Version)
}

func (h *Handler) discover(w http.ResponseWriter, path []string) error {
	switch strings.Join(path, "/") {
	case "version":
		return writeJSON(w, typesVersion)
	case "healthz", "livez", "readyz":
		w.Header().Set("Content-Type", "text/plain")
		_, err := io.WriteString(w, "ok")
		return err
	case "api":
		return writeJSON(w, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
	case "api/v1":
		return h.listResources(w, schema.GroupVersion{Version: "v1"})
	case "apis":
		return writeJSON(w, metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: h.groups()})
	}
	if path[0] == "apis" && len(path) == 3 {
		return h.listResources(w, schema.GroupVersion{Group: path[1], Version: path[2]})
	}
	for _, group := range h.groups() {
		if slices.Equal(path, []string{"apis", group.Name}) {
			group.TypeMeta = metav1.TypeMeta{Kind: "APIGroup", APIVersion: "v1"}
			return writeJSON(w, group)
		}
	}
	return errNoSuchPath
}

func (h *Handler) groups() []metav1.APIGroup {
	var names []string
	versions := map[string][]string{}
	for _, resource := range h.resources {
		name := resource.Resource.Group()
		if name != "" && versions[name] == nil {
			names = append(names, name)
		}
		versions[name] = append(versions[name], resource.Versions...)
	}
	groups := make([]metav1.APIGroup, len(names))
	for i, name := range names {
		slices.SortFunc(versions[name], func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
		for _, v := range slices.Compact(versions[name]) {
			groups[i].Versions = append(groups[i].Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + v, Version: v})
		}
		groups[i].Name, groups[i].PreferredVersion = name, groups[i].Versions[0]
	}
	return groups
}

func (h *Handler) listResources(w http.ResponseWriter, version schema.GroupVersion) error {
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}, GroupVersion: version.String()}
	for _, r := range h.resources {
		if serves(r, version) {
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: r.Resource.Plural(), SingularName: r.Singular, Kind: r.Kind, Namespaced: r.Namespaced,
				ShortNames: r.ShortNames, Categories: r.Categories, Verbs: readVerbs,
			})
		}
	}
	if len(list.APIResources) == 0 {
		return errNoSuchPath
	}
	return writeJSON(w, list)
}
