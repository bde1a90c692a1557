package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardMembers objects if etcd's members hold different versions of a key that the plan changes or relies on. The backup would
// hold only one member's bytes, and an undo would spread those to all.
func (b *builder) guardMembers(ctx context.Context) error {
	members, replicated := b.Store.Source.(etcdstore.Replicated)
	if !replicated || b.Status.NoQuorum || len(b.plan.Stages) == 0 {
		return nil
	}
	comparison, err := members.CompareKeys(ctx, b.keysReliedOn())
	if err != nil {
		return fmt.Errorf("comparing etcd's members: %w", err)
	}
	for _, d := range comparison.Keys {
		odd := strings.Join(d.Odd, " and ") + " differs from the rest"
		if len(d.Odd) == len(comparison.Compared) {
			odd = "no majority tells which is right"
		}
		b.addFirmObjection(MembersDisagree, d.Key, "etcd's members hold different versions of %s, and %s. `status` says more; replace the odd member first", d.Key, odd)
	}
	if len(comparison.Missed) > 0 {
		b.say("The keys were not compared with those of %s, which could not be read.", strings.Join(comparison.Missed, " and "))
	}
	return nil
}

// keysReliedOn lists the keys that the plan changes or backs up, and those that the guards read to judge them.
// Once writing has begun, it leaves out what an earlier plan has had compared.
func (b *builder) keysReliedOn() []string {
	keys := slices.Clone(b.plan.Targets)
	for _, change := range slices.Concat(b.plan.Changes(), b.plan.Collateral) {
		if _, compared := b.progress.Planned[change.Key]; compared && b.writing {
			continue
		}
		keys = append(keys, change.Key)
		for _, guard := range change.Relies {
			keys = append(keys, guard.Key)
		}
		if o := b.Get(change.Key); o != nil {
			for _, ref := range b.relatedRefs(o) {
				keys = append(keys, b.Key(ref))
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// relatedRefs are an object's namespace, owners, node, claims and volume.
func (b *builder) relatedRefs(o *cluster.Object) (refs []registry.Ref) {
	if o.Namespace != "" {
		refs = append(refs, cluster.NamespaceRef(o.Namespace))
	}
	for _, owner := range o.Owners {
		if ref, known := b.OwnerRef(o, owner); known {
			refs = append(refs, ref)
		}
	}
	if claim := o.Claim(); claim != nil && claim.Volume != "" {
		refs = append(refs, cluster.VolumeRef(claim.Volume))
	}
	if volume := o.Volume(); volume != nil && volume.Claim.Name != "" {
		refs = append(refs, volume.Claim)
	}
	if pod := o.Pod(); pod != nil {
		for _, name := range pod.Claims {
			refs = append(refs, registry.Ref{Resource: registry.Claims, Namespace: o.Namespace, Name: name})
		}
		if pod.Node != "" {
			refs = append(refs, cluster.NodeRef(pod.Node), registry.Ref{Resource: registry.Leases, Namespace: corev1.NamespaceNodeLease, Name: pod.Node})
		}
	}
	return refs
}
