package plan

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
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

// guardLineageOfCopy objects to a copy that may be a clone's, or from what a restore abandoned. Those have this cluster's identity.
func (b *builder) guardLineageOfCopy(c past.Copy) {
	if c.Certainty == past.Unproved {
		b.addObjection(OtherCluster, c.Key, "nothing proves that the copy of %s is from this cluster's history: it may be a clone's, or abandoned by a restore",
			b.Name(c.Key))
	}
}

// guardLineageOfMoment is guardLineageOfCopy for a whole moment of the past, as [LoadPast] indexed it.
func (b *builder) guardLineageOfMoment(from *cluster.Index) {
	view := from.Store.View
	if remembering, ok := view.(*rememberingView); ok {
		view = remembering.View
	}
	if doubt := past.DoubtAbout(view); doubt != nil {
		b.addObjection(OtherCluster, b.Key(cluster.NamespaceRef("kube-system")), "%v", doubt)
	}
}
