package registry_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

func resolveTargets(args []string, namespace string) (keys []string, err error) {
	layout := registry.NewLayout()
	catalog := registry.NewCatalog(layout)
	catalog.Add(&registry.Type{Resource: "clusters.db.example.com", Kind: "Cluster", Singular: "cluster", ShortNames: []string{"pg"}, Namespaced: true})
	catalog.Add(&registry.Type{Resource: "clusters.fleet.example.com", Kind: "Cluster", Singular: "cluster"})
	catalog.Add(&registry.Type{Resource: "services.serving.example.com", Kind: "Service", Singular: "service", Namespaced: true})
	targets, err := registry.ParseTargets(args, namespace)
	for _, target := range targets {
		key, err := target.Resolve(layout, catalog)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, err
}

var goodTargets = map[string]string{
	"pod/web":                       "/registry/pods/shop/web",
	"po web db":                     "/registry/pods/shop/web /registry/pods/shop/db",
	"Deployment.v1.apps/web no/a":   "/registry/deployments/shop/web /registry/minions/a",
	"service/web":                   "/registry/services/specs/shop/web",
	"services.serving/web":          "/registry/serving.example.com/services/shop/web",
	"pg main":                       "/registry/db.example.com/clusters/shop/main",
	"clusters.fleet.example.com/eu": "/registry/fleet.example.com/clusters/eu",
	"/registry/ranges/x ns/a":       "/registry/ranges/x /registry/namespaces/a",
}

func TestTargets(t *testing.T) {
	for line, want := range goodTargets {
		if keys, err := resolveTargets(strings.Fields(line), "shop"); strings.Join(keys, " ") != want {
			t.Errorf("%s: got %q, %v, want %s", line, keys, err, want)
		}
	}
	if keys, err := resolveTargets([]string{"pod/web"}, ""); err != nil || keys[0] != "/registry/pods/default/web" {
		t.Errorf("with no namespace: %q, %v", keys, err)
	}
	for line, want := range map[string]error{
		"pod": registry.ErrBadTarget, "pod ": registry.ErrBadTarget, "pod/": registry.ErrBadTarget, "pod shop/web": registry.ErrBadTarget,
		"pod/shop/web": registry.ErrBadTarget, "pod/a b": registry.ErrBadTarget, "/registry/pods/": registry.ErrBadTarget, "/": registry.ErrBadTarget,
		"unicorn/a": registry.ErrUnknownType, "cluster/main": registry.ErrUnknownType, "pods.apps/web": registry.ErrUnknownType,
	} {
		if keys, err := resolveTargets(strings.Split(line, " "), "shop"); !errors.Is(err, want) {
			t.Errorf("%q: got %q, %v, want %v", line, keys, err, want)
		}
	}
}

// FuzzTargets checks that a name never reaches beyond the one object that it spells.
func FuzzTargets(f *testing.F) {
	for line := range goodTargets {
		f.Add(line, "shop")
	}
	f.Add("pod/web", "shop/web")
	f.Fuzz(func(t *testing.T, line, namespace string) {
		args := strings.Split(line, " ")
		keys, err := resolveTargets(args, namespace)
		if err != nil {
			return
		}
		for i, key := range keys {
			arg := args[len(args)-len(keys)+i]
			ref, isObject := registry.NewLayout().Parse(key)
			if key != arg && (!isObject || ref.Name != arg[strings.Index(arg, "/")+1:]) {
				t.Errorf("%q in %q resolves to %q", arg, namespace, key)
			}
		}
	})
}
