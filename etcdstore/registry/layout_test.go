package registry_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// usualKeys are as an API server writes them, with "RESOURCE NAMESPACE/NAME", or nothing for a key that is no object.
var usualKeys = map[string]string{
	"/registry/pods/shop/web":                                        "pods shop/web",
	"/registry/pods/pods/pods":                                       "pods pods/pods",
	"/registry/namespaces/shop":                                      "namespaces shop",
	"/registry/minions/node-a":                                       "nodes node-a",
	"/registry/controllers/shop/web":                                 "replicationcontrollers shop/web",
	"/registry/services/specs/shop/web":                              "services shop/web",
	"/registry/services/endpoints/specs/web":                         "endpoints specs/web",
	"/registry/ingress/shop/web":                                     "ingresses.networking.k8s.io shop/web",
	"/registry/podsecuritypolicy/strict":                             "podsecuritypolicies.policy strict",
	"/registry/deployments/shop/web":                                 "deployments.apps shop/web",
	"/registry/clusterroles/system:Zoë 名前":                           "clusterroles.rbac.authorization.k8s.io system:Zoë 名前",
	"/registry/apiregistration.k8s.io/apiservices/v1.":               "apiservices.apiregistration.k8s.io v1.",
	"/registry/db.example.com/clusters/shop/main":                    "clusters.db.example.com shop/main",
	"/registry/db.example.com/pods/wide":                             "pods.db.example.com wide",
	"/registry/gadgetsfromthefuture/shop/one":                        "gadgetsfromthefuture shop/one",
	"/registry/apiextensions.k8s.io/customresourcedefinitions/a.b.c": "customresourcedefinitions.apiextensions.k8s.io a.b.c",

	"/registry/ranges/serviceips": "", "/registry/masterleases/10.0.0.1": "", "/registry/peerserverleases/apiserver-a": "",
	"/registry/health": "", "compact_rev_key": "", "/bootstrap/1f3a": "", "/registry2/pods/shop/web": "",
	"/registry/pods/web": "", "/registry/pods/shop/": "", "/registry/pods//web": "", "/registry/pods/shop/web/more": "",
	"/registry/minions/shop/node-a": "", "/registry/nodes/node-a": "", "/registry/services/shop/web": "", "/registry/db.example.com/clusters": "",
}

func TestKeysMapToObjectsAndBack(t *testing.T) {
	for _, prefix := range []string{"/registry", "/tenants/blue/", "kubernetes.io"} {
		layout := registry.NewLayout(prefix)
		for key, want := range usualKeys {
			key = strings.Replace(key, "/registry", "/"+strings.Trim(prefix, "/"), 1)
			ref, isObject := layout.Parse(key)
			if got := strings.TrimSpace(string(ref.Resource) + " " + ref.Path()); got != want || isObject != (want != "") {
				t.Errorf("%s is %q, want %q", key, got, want)
			} else if isObject && layout.Key(ref) != key {
				t.Errorf("%s maps back to %s", key, layout.Key(ref))
			}
		}
	}
}

func TestEveryBuiltInResourceHasKeysOfItsOwn(t *testing.T) {
	layout := registry.NewLayout("/openshift.io", "/kubernetes.io")
	for _, resource := range registry.NewCatalog(layout).Types() {
		want := registry.Ref{Resource: resource.Resource, Name: "a"}
		if resource.Namespaced {
			want.Namespace = "b"
		}
		if got, _ := layout.Parse(layout.Key(want)); got != want {
			t.Errorf("%v has the key %s, which reads as %v", want, layout.Key(want), got)
		}
	}
}

func TestOpenShiftsResourcesAreCustomElsewhere(t *testing.T) {
	route := registry.Ref{Resource: "routes.route.openshift.io", Namespace: "shop", Name: "web"}
	const asCustom, asBuiltin = "/kubernetes.io/route.openshift.io/routes/shop/", "/openshift.io/routes/shop/"
	for _, test := range []struct {
		layout  registry.Layout
		builtin bool
		dirs    []string
	}{
		{registry.NewLayout("/kubernetes.io"), false, []string{asCustom}},
		{registry.NewLayout("/kubernetes.io", "/openshift.io"), true, []string{asBuiltin, asCustom}},
	} {
		if got := test.layout.Dirs(route.Resource, "shop"); !slices.Equal(got, test.dirs) || test.layout.Builtin(route.Resource) != test.builtin {
			t.Errorf("%v: Routes are under %v, and built in: %t", test.layout.Prefixes(), got, !test.builtin)
		}
		for _, dir := range test.dirs {
			if got, _ := test.layout.Parse(dir + "web"); got != route {
				t.Errorf("%v: %sweb reads as %v", test.layout.Prefixes(), dir, got)
			}
		}
	}
}

// FuzzKeys checks that no two keys name one object, since a target would then resolve to the wrong one.
func FuzzKeys(f *testing.F) {
	for key := range usualKeys {
		f.Add(strings.TrimPrefix(key, "/registry"))
	}
	f.Add("/route.openshift.io/routes/shop/web")
	f.Add("/routes/shop/web")
	f.Fuzz(func(t *testing.T, path string) {
		for _, layout := range []registry.Layout{registry.NewLayout(), registry.NewLayout("/"), registry.NewLayout("/kubernetes.io", "/openshift.io")} {
			for _, prefix := range layout.Prefixes() {
				key := prefix + path
				ref, isObject := layout.Parse(key)
				if isObject && (!slices.Contains(layout.Dirs(ref.Resource, ref.Namespace), strings.TrimSuffix(key, ref.Name)) ||
					!slices.Contains(layout.Dirs(ref.Resource, ""), registry.Dir(key, ref))) {
					t.Errorf("%q reads as %+v, which belongs under %q", key, ref, layout.Dirs(ref.Resource, ref.Namespace))
				}
			}
		}
		if _, err := detect(t, path, "/registry"+path); err != nil && !errors.Is(err, registry.ErrSeveralClusters) {
			t.Error(err)
		}
	})
}

func detect(t *testing.T, keys ...string) (registry.Layout, error) {
	var events []etcdstore.Event
	for i, key := range keys {
		events = append(events, etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, ModRevision: int64(i + 2)}})
	}
	view, err := etcdstore.FileOf(events, int64(len(keys)+1), 0, etcdstore.Status{}).View(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	return registry.DetectLayout(t.Context(), view)
}

func TestDetectLayout(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                  "[/registry]",
		"compact_rev_key /calico/ipam/v2/a": "[/registry]",
		"/bootstrap/1f /registry/namespaces/a /registry/pods/a/b":                  "[/registry]",
		"/tenants/blue/namespaces/a /tenants/blue/a.example.com/secrets/a/b":       "[/tenants/blue]",
		"/x/a.example.com/namespaces/a /x/namespaces/a":                            "[/x]",
		"/namespaces/a /pods/a/b /z.example.com/things/a":                          "[]",
		"/kubernetes.io/namespaces/a /kubernetes.io/route.openshift.io/routes/a/b": "[/kubernetes.io]",
		"/registry/kueue.x-k8s.io/workloads/a/b /registry/namespaces/a":            "[/registry]",
		"/apart/events/a/b": "[/apart]",
		"/calico/resources/v3/projectcalico.org/networkpolicies/a/b /k/namespaces/a":                "[/k]",
		"/kubernetes.io/namespaces/a /openshift.io/routes/a/b":                                      "[/kubernetes.io /openshift.io]",
		"/blue/namespaces/a /green/namespaces/a":                                                    "this etcd holds several Kubernetes clusters, under /blue and /green",
		"/registry/namespaces/a /registry-old/namespaces/a /registry/apps.example.com/things/a/one": "this etcd holds several Kubernetes clusters, under /registry-old and /registry",
	} {
		layout, err := detect(t, strings.Fields(keys)...)
		got := fmt.Sprint(layout.Prefixes())
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", keys, got, want)
		}
	}
}
