package plan

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var systemNamespaces = []string{"default", "kube-system", "kube-public", "kube-node-lease"}

// guardProtected looks at a key that the plan removes. o is nil for a missing namespace whose content is swept.
func (b *builder) guardProtected(key string, o *cluster.Object) {
	ref, isObject := b.Store.Layout.Parse(key)
	switch {
	case !isObject || (o != nil && o.Is(cluster.Foreign)):
		b.addObjection(Protected, key, "%s is no API object: it may be the API server's own bookkeeping, or another program's data", key)
	case ref.Resource == registry.Namespaces && slices.Contains(systemNamespaces, ref.Name):
		b.addObjection(Protected, key, "the cluster cannot work without the namespace %s", ref.Name)
	}
}
