package registry_test

import (
	"reflect"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// listable is a resource in one version, as client-go knows it.
type listable struct {
	resource   registry.Resource
	kind       schema.GroupVersionKind
	namespaced bool
}

var groupVersionGetter = regexp.MustCompile(`V\d`)

// clientResources calls List on every typed client of client-go, and notes what each asks for.
func clientResources(t *testing.T) (all []listable) {
	client := &fake.Clientset{}
	client.AddReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		list, _ := action.(clienttesting.ListActionImpl)
		all = append(all, listable{registry.Resource(list.Resource.GroupResource().String()), list.Kind, list.Namespace != ""})
		return true, nil, &meta.NoResourceMatchError{}
	})
	for method, group := range reflect.ValueOf(client).Methods() {
		if !groupVersionGetter.MatchString(method.Name) {
			continue
		}
		for _, getter := range group.Call(nil)[0].Methods() {
			if getter.Type().NumOut() != 1 {
				continue
			}
			list, lists := getter.Type().Out(0).MethodByName("List")
			if !lists || getter.Type().NumIn() > 1 {
				continue
			}
			namespace := []reflect.Value{reflect.ValueOf("a")}[:getter.Type().NumIn()]
			getter.Call(namespace)[0].MethodByName("List").Call([]reflect.Value{reflect.ValueOf(t.Context()), reflect.Zero(list.Type.In(1))})
		}
	}
	return all
}

func TestTheBuiltInResourcesAreThoseOfClientGo(t *testing.T) {
	catalog := registry.NewCatalog(registry.NewLayout())
	// These are in other modules than client-go, or were removed from it.
	matched := map[registry.Resource]bool{registry.Definitions: true, registry.APIServices: true, "podsecuritypolicies.policy": true}
	for _, want := range clientResources(t) {
		// The first has no keys, and the others are other names for resources of other groups.
		if want.resource == "componentstatuses" || want.kind.Group == "events.k8s.io" || want.kind.Group == "extensions" {
			continue
		}
		got := catalog.Type(want.resource)
		if got == nil || got.Kind != want.kind.Kind || got.Namespaced != want.namespaced {
			t.Errorf("client-go has %+v, and the table %+v", want, got)
			continue
		}
		matched[want.resource] = scheme.Scheme.Recognizes(want.kind.GroupKind().WithVersion(got.Version))
	}
	for _, resource := range catalog.Types() {
		if !matched[resource.Resource] {
			t.Errorf("client-go has no %s in %s", resource.Resource, resource.Version)
		}
	}
}

func TestABuiltInResourceThatMayNotBeServedHidesNoCustomOne(t *testing.T) {
	catalog := registry.NewCatalog(registry.NewLayout())
	finds := func(name string, want registry.Resource) {
		t.Helper()
		if got, err := catalog.Find(name); err != nil || got.Resource != want {
			t.Errorf("%s is %v, %v; want %s", name, got, err, want)
		}
	}
	const builtin, kueue = "workloads.scheduling.k8s.io", "workloads.kueue.x-k8s.io"
	finds("workloads", builtin)
	catalog.AddSeen(registry.Ref{Resource: kueue, Namespace: "a"}, "kueue.x-k8s.io/v1beta1", "Workload")
	catalog.AddSeen(registry.Ref{Resource: "networkpolicies.crd.projectcalico.org", Namespace: "a"}, "crd.projectcalico.org/v1", "NetworkPolicy")
	finds("workloads", kueue)
	finds("workload.scheduling", builtin)
	finds("networkpolicies", "networkpolicies.networking.k8s.io")
	catalog.AddSeen(registry.Ref{Resource: builtin, Namespace: "a"}, "", "")
	finds("workloads", builtin)
}
