package forecast

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// use is a finalizer that keeps an object while others use it.
type use struct {
	finalizer string
	resource  registry.Resource
	// pairs gives each object of the resource that is in use, with each of its users.
	pairs func(x *cluster.Index, pair func(used registry.Ref, user *cluster.Object))
}

var uses = []use{
	{finalizer.SnapshotSource, registry.Claims, func(x *cluster.Index, pair func(registry.Ref, *cluster.Object)) {
		for _, o := range x.All(cluster.Snapshots) {
			if snapshot := o.Snapshot(); snapshot != nil && !snapshot.Ready {
				pair(snapshot.Source, o)
			}
		}
	}},
	{finalizer.CloneSource, registry.Claims, pendingClaims},
	{finalizer.RestoreSource, cluster.Snapshots, pendingClaims},
	{finalizer.BoundSnapshot, cluster.Snapshots, func(x *cluster.Index, pair func(registry.Ref, *cluster.Object)) {
		for _, o := range x.All(cluster.Snapshots) {
			if o.Snapshot() == nil || o.Deletion == nil {
				continue
			}
			if content := x.ContentOf(o); content != nil && content.Deletion != nil {
				pair(o.Ref, content)
			}
		}
	}},
	{finalizer.AttributesClass, cluster.AttributesClasses, func(x *cluster.Index, pair func(registry.Ref, *cluster.Object)) {
		for _, o := range slices.Concat(x.All(registry.Claims), x.All(registry.Volumes)) {
			var classes []string
			if o.Claim() != nil {
				classes = o.Claim().AttributesClasses
			} else if o.Volume() != nil {
				classes = []string{o.Volume().AttributesClass}
			}
			for _, name := range classes {
				pair(registry.Ref{Resource: cluster.AttributesClasses, Name: name}, o)
			}
		}
	}},
	{finalizer.ServiceRange, cluster.ServiceRanges, strandedAddresses},
}

// pendingClaims pairs each Pending claim with the claim or snapshot that it is still being filled from.
func pendingClaims(x *cluster.Index, pair func(registry.Ref, *cluster.Object)) {
	for _, o := range x.All(registry.Claims) {
		if claim := o.Claim(); claim != nil && claim.Phase == corev1.ClaimPending {
			pair(claim.Source, o)
		}
	}
}

// strandedAddresses pairs a ServiceCIDR with the addresses that no other remaining ServiceCIDR covers. The user is the address's
// Service or, if it has none, the IPAddress itself.
func strandedAddresses(x *cluster.Index, pair func(registry.Ref, *cluster.Object)) {
	for _, ip := range x.All(registry.IPAddresses) {
		if ip.Address() == nil || ip.Address().Service.Name == "" {
			continue
		}
		covering := cluster.Where(x.All(cluster.ServiceRanges), func(o *cluster.Object) bool { return o.ServiceRange() != nil && o.ServiceRange().Contain(ip.Name) })
		staying := cluster.Where(covering, func(o *cluster.Object) bool { return o.Deletion == nil })
		user := ip
		if service := x.Find(ip.Address().Service); service != nil && (service.Opaque() || slices.Contains(service.Service().IPs, ip.Name)) {
			user = service
		}
		for _, o := range covering {
			if len(staying) == 0 || (len(staying) == 1 && staying[0] == o) {
				pair(o.Ref, user)
			}
		}
	}
}

// usage is who uses what under one finalizer.
type usage struct {
	users map[registry.Ref][]*cluster.Object
	used  map[*cluster.Object][]registry.Ref
}

// usage gives the table for one finalizer. It leaves out objects that lack the finalizer, so it is empty on most clusters.
func (l *lookups) usage(u use) usage {
	if known, ok := l.usages[u.finalizer]; ok {
		return known
	}
	table := usage{map[registry.Ref][]*cluster.Object{}, map[*cluster.Object][]registry.Ref{}}
	u.pairs(l.index, func(ref registry.Ref, user *cluster.Object) {
		if o := l.index.Find(ref); o != nil && o.HasFinalizer(u.finalizer) {
			table.users[ref], table.used[user] = append(table.users[ref], user), append(table.used[user], ref)
		}
	})
	if l.usages == nil {
		l.usages = map[string]usage{}
	}
	l.usages[u.finalizer] = table
	return table
}

// inUse is the controllers that keep snapshots, their sources, attributes classes and address ranges while those are in use.
var inUse = func() (rule rule) {
	for _, u := range uses {
		rule.finalizers = append(rule.finalizers, finalizerRule{u.finalizer, u.resource, func(r *run, o *cluster.Object) hold {
			return hold{by: r.usage(u).users[o.Ref]}
		}})
	}
	rule.gone = func(r *run, o *cluster.Object) {
		if o.Resource == registry.Pods || o.Resource == registry.Events {
			return
		}
		for _, u := range uses {
			for _, ref := range r.usage(u).used[o] {
				r.finish(r.index.Find(ref), o, "it is being deleted, and nothing uses it any more")
			}
		}
	}
	return rule
}()
