package plan

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardCluster objects if a backup or snapshot comes from another cluster. A cluster that has lost kube-system has no identity to
// compare, and passes if the plan brings kube-system back.
func (c *restoreSet) guardCluster(ctx context.Context, what string, theirs types.UID) error {
	ours, key := c.Identity(), c.Key(cluster.NamespaceRef("kube-system"))
	if ours == theirs || (ours == "" && c.returns(key)) {
		return nil
	}
	c.addObjection(OtherCluster, key, "the %s comes from the cluster %s, and this is %s (a cluster is known by the UID of kube-system)",
		what, cmp.Or(theirs, "with no identity"), cmp.Or(ours, "one with no identity"))
	return c.guardForeignCiphertext(ctx)
}
