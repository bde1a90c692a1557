// Package upgrade converts an object from the older version in which a cluster stores it to the version that today's clients ask for.
//
// kubectl's describers ask for one fixed version of each kind, and print "<none>" for related objects that are not served in it.
// The API server's own conversions are in no module that can be imported, so those of the described kinds are here.
package upgrade

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// step rewrites an object of an older version in place. It leaves alone what is already in the new form.
type step func(object map[string]any) error

// sameFields is for a kind whose versions differ in name alone.
func sameFields(map[string]any) error { return nil }

var steps = map[registry.Resource]step{
	"certificatesigningrequests.certificates.k8s.io": sameFields,
	"clusterrolebindings.rbac.authorization.k8s.io":  binding,
	"clusterroles.rbac.authorization.k8s.io":         sameFields,
	"cronjobs.batch":                                 sameFields,
	"csinodes.storage.k8s.io":                        sameFields,
	"daemonsets.apps":                                workload,
	"deployments.apps":                               workload,
	"horizontalpodautoscalers.autoscaling":           autoscaler,
	"ingressclasses.networking.k8s.io":               sameFields,
	"ingresses.networking.k8s.io":                    ingress,
	"networkpolicies.networking.k8s.io":              sameFields,
	"poddisruptionbudgets.policy":                    disruptionBudget,
	"priorityclasses.scheduling.k8s.io":              sameFields,
	"replicasets.apps":                               sameFields,
	"resourceslices.resource.k8s.io":                 resourceSlice,
	"rolebindings.rbac.authorization.k8s.io":         binding,
	"roles.rbac.authorization.k8s.io":                sameFields,
	"servicecidrs.networking.k8s.io":                 sameFields,
	"statefulsets.apps":                              sameFields,
	"storageclasses.storage.k8s.io":                  sameFields,
	"volumeattributesclasses.storage.k8s.io":         sameFields,
	registry.EndpointSlices:                          endpointSlice,
	registry.IPAddresses:                             sameFields,
	registry.Leases:                                  sameFields,
}

// Reaches reports whether the objects of a type can be converted to a version.
func Reaches(t *registry.Type, version string) bool {
	return steps[t.Resource] != nil && version == t.Version
}

// Value gives a value in the type's own version, which [Reaches] must allow. A field that would be lost is an error.
func Value(t *registry.Type, stored registry.Value) (registry.Value, error) {
	target := schema.GroupVersion{Group: t.Resource.Group(), Version: t.Version}.String()
	if stored.APIVersion == target {
		return stored, nil
	}
	converted, err := convert(stored, target, steps[t.Resource])
	if err != nil {
		return registry.Value{}, fmt.Errorf("it is stored as %s, and cannot be converted to %s: %w", stored.APIVersion, target, err)
	}
	return converted, nil
}

func convert(stored registry.Value, target string, rewrite step) (registry.Value, error) {
	object, err := stored.Object()
	if err != nil {
		return registry.Value{}, err
	}
	if err := rewrite(object); err != nil {
		return registry.Value{}, err
	}
	object["apiVersion"] = target
	data, err := json.Marshal(object)
	if err != nil {
		return registry.Value{}, err
	}
	// Protobuf is the encoding that refuses a field which the new version lacks.
	return registry.EncodeValue(data, registry.Protobuf)
}
