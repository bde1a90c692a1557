package forecast

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// lookups is an index, with the tables that rules make of it on first use.
type lookups struct {
	index   *cluster.Index
	outages *outage.Outages

	tokens, namedAsOwner  memo[registry.Ref]
	snapshotTies          memo[registry.Ref]
	groupContents         memo[string]
	reserved, deviceUsers memo[types.UID]
	blocked, opaque       memo[string]
	attached              memo[[2]string]
	mounted               memo[mount]

	containers  map[*cluster.Object]*container
	surplus     map[*cluster.Object][]*cluster.Object
	topOwnerOf  func(*cluster.Object) registry.Owner
	usages      map[string]usage
	podEvidence *[]*cluster.Object
}

// memo lists objects by key.
type memo[K comparable] map[K][]*cluster.Object

// get fills the table if this is its first use.
func (m *memo[K]) get(key K, fill func(add func(K, *cluster.Object))) []*cluster.Object {
	if *m == nil {
		*m = memo[K]{}
		fill(func(key K, o *cluster.Object) { (*m)[key] = append((*m)[key], o) })
	}
	return (*m)[key]
}

// cached returns what compute gave for o the first time.
func cached[V any](table *map[*cluster.Object]V, o *cluster.Object, compute func() V) V {
	value, known := (*table)[o]
	if !known {
		value = compute()
		if *table == nil {
			*table = map[*cluster.Object]V{}
		}
		(*table)[o] = value
	}
	return value
}

// inNamespaceOf finds the object of that resource and name in o's namespace, or nil.
func (l *lookups) inNamespaceOf(o *cluster.Object, resource registry.Resource, name string) *cluster.Object {
	return l.index.Find(registry.Ref{Resource: resource, Namespace: o.Namespace, Name: name})
}

// claimsOf lists the claims that exist of those that a pod mounts.
func (l *lookups) claimsOf(o *cluster.Object) (claims []*cluster.Object) {
	if pod := o.Pod(); pod != nil {
		for _, name := range pod.Claims {
			if claim := l.inNamespaceOf(o, registry.Claims, name); claim != nil {
				claims = append(claims, claim)
			}
		}
	}
	return claims
}
