package plan

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardCluster compares identities. The one way for a cluster to have none is to have lost kube-system, which may be what returns.
func (b *builder) guardCluster(what string, theirs types.UID, returning func(key string) bool) {
	ours, key := b.Identity(), b.Key(cluster.NamespaceRef("kube-system"))
	if ours != theirs && (ours != "" || !returning(key)) {
		b.addObjection(OtherCluster, key, "the %s comes from the cluster %s, and this is %s (a cluster is known by the UID of kube-system)",
			what, cmp.Or(theirs, "with no identity"), cmp.Or(ours, "one with no identity"))
	}
}
