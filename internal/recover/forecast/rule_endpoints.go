package forecast

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// endpoints deletes the Endpoints of a Service's name with it, whoever wrote them. A Service's own EndpointSlices go by their owner references.
// The API server frees the Service's addresses only if the deletion goes through it.
var endpoints = rule{
	gone: func(r *run, o *cluster.Object) {
		if o.Resource == registry.Endpoints {
			// The mirroring controller deletes its slices by label, so they go even where dependents are orphaned.
			for _, slice := range r.index.Dependents(o.UID) {
				if slice.Resource == registry.EndpointSlices {
					r.take(slice, o, "an EndpointSlice is deleted with the Endpoints that it mirrors")
				}
			}
		}
		if o.Resource != registry.Services || o.Key == "" {
			return
		}
		if backends := r.inNamespaceOf(o, registry.Endpoints, o.Name); r.live(backends) && r.nameIsFree(o) {
			r.take(backends, o, "Endpoints are deleted with the Service of their name")
			if r.later && o.Deletion == nil {
				r.say(Unknown, "Older versions of Kubernetes, such as 1.20, delete ", backends, " as soon as the deletion of the Service begins.")
			}
		}
		service := o.Service()
		if service == nil {
			return
		}
		const stays = " stays allocated until the API server's repair loop frees it, within minutes."
		for _, ip := range service.IPs {
			if r.peek(o).removed {
				r.say(Leaked, "The address "+ip+" of ", o, stays)
			} else {
				r.delete(r.index.Find(registry.Ref{Resource: registry.IPAddresses, Name: ip}), o, "the API server frees the address")
			}
		}
		for _, port := range service.NodePorts {
			if r.peek(o).removed {
				r.say(Leaked, fmt.Sprintf("The node port %d of ", port), o, stays)
			}
		}
	},
}
