// Package outage finds what makes the API server fail requests: extensions that nothing serves, admission that refuses,
// and values that it cannot list.
package outage

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Outages are the objects that make the API server call something that is not there, and the hooks that may refuse requests.
type Outages struct {
	APIServices, Definitions []*cluster.Object
	// Hooks are all of them, healthy ones too.
	Hooks []*Hook

	index   *cluster.Index
	failing []*Hook
	broken  map[*cluster.Object]bool
}

// Find looks at every APIService, conversion webhook, admission webhook and admission policy.
func Find(index *cluster.Index) *Outages {
	x := &Outages{index: index, broken: map[*cluster.Object]bool{}}
	x.APIServices = cluster.Where(index.All(registry.APIServices), func(o *cluster.Object) bool { return len(x.APIServiceFaults(o)) > 0 })
	x.Definitions = cluster.Where(index.All(registry.Definitions), func(o *cluster.Object) bool {
		fault, _ := x.ConversionFault(o)
		return fault != ""
	})
	for _, o := range index.Admitters() {
		x.Hooks = append(x.Hooks, x.hooksOf(o)...)
	}
	x.findFailing()
	return x
}

// ConversionFault says why a CRD's conversion webhook cannot be called.
func (x *Outages) ConversionFault(crd *cluster.Object) (fault string, badCA bool) {
	d := crd.Definition()
	switch {
	case d == nil:
		return "", false
	case len(d.Versions) == 1:
		// Charts often leave a placeholder in the caBundle of a CRD that has nothing to convert.
		return x.serverFault(d.ConversionService, nil)
	}
	return x.serverFault(d.ConversionService, d.ConversionCA)
}

// APIServiceFaults says why an APIService does not answer.
func (x *Outages) APIServiceFaults(o *cluster.Object) (faults []string) {
	api := o.APIService()
	if api == nil || api.Service == nil {
		return nil
	}
	if x.index.Find(*api.Service) == nil {
		faults = append(faults, x.ServiceFault(*api.Service))
	}
	if fault := x.bundleFault([]byte(api.CABundle)); fault != "" {
		faults = append(faults, fault)
	}
	if api.Unavailable != "" {
		faults = append(faults, "the API server marks it unavailable, with "+api.Unavailable)
	}
	return faults
}

// ServiceFault says why nothing answers at a Service. It is empty if something does, or if etcd cannot show.
func (x *Outages) ServiceFault(ref registry.Ref) string {
	service := x.index.Find(ref)
	if service == nil {
		return fmt.Sprintf("its Service %s is gone", ref.Path())
	}
	if service.Opaque() || service.Service().ExternalName {
		return ""
	}
	for _, o := range x.index.BackendsOf(ref) {
		if slices.ContainsFunc(o.Backends().Endpoints, func(e cluster.Endpoint) bool { return e.Ready }) {
			return ""
		}
	}
	if slices.ContainsFunc(x.index.InNamespace(ref.Namespace), func(o *cluster.Object) bool {
		return o.Opaque() && (o.Resource == registry.Endpoints || o.Resource == registry.EndpointSlices)
	}) {
		return ""
	}
	return fmt.Sprintf("its Service %s has no ready endpoint", ref.Path())
}

// ConversionOf is the CRD of a custom resource, if its conversion webhook is dead and has something to convert.
func (x *Outages) ConversionOf(o *cluster.Object) *cluster.Object {
	for _, crd := range x.Definitions {
		if crd.Name == string(o.Resource) && len(crd.Definition().Versions) > 1 {
			return crd
		}
	}
	return nil
}

// KeyIsLost reports whether an object is encrypted with a key that the given encryption configuration is sure to lack.
func KeyIsLost(o *cluster.Object) bool {
	locked := o.Lock()
	return locked != nil && locked.Cause != nil && locked.Provider != "kms" && !errors.Is(locked.Cause, registry.ErrNoRule)
}

// BreaksLists reports whether the API server fails every list that includes the object.
func (x *Outages) BreaksLists(o *cluster.Object) bool {
	return o.Is(cluster.Unreadable) || KeyIsLost(o) || x.DroppedVersion(o) != ""
}
