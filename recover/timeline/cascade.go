package timeline

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// linkCauses ties each loaded deletion to the one that led to it: that of its Namespace or CRD, of an owner, or of a volume's claim.
// A deletion cannot be the cause of one that had begun earlier.
func (f finder) linkCauses(ctx context.Context, all []*deletion) error {
	byRef, byUID := map[registry.Ref][]*deletion{}, map[types.UID][]*deletion{}
	for _, d := range all {
		d.setCause(nil)
		if byRef[d.ref] = append(byRef[d.ref], d); d.object != nil && d.object.UID != "" {
			byUID[d.object.UID] = append(byUID[d.object.UID], d)
		}
	}
	// In a cycle of owners, the deletion that is linked last stays without a cause. That should be the first one.
	latestFirst := slices.SortedStableFunc(slices.Values(all), func(a, b *deletion) int { return cmp.Compare(b.began, a.began) })
	for _, d := range latestFirst {
		var candidates []*deletion
		if d.object != nil {
			for _, owner := range d.object.Owners {
				candidates = append(candidates, byUID[owner.UID]...)
			}
			if volume := d.object.Volume(); volume != nil {
				candidates = append(candidates, byUID[volume.ClaimUID]...)
			}
		}
		for _, container := range containers(d.ref) {
			candidates = append(candidates, byRef[container]...)
		}
		// Going backwards tries the Namespace and the CRD before the owners, and an object's last deletion before its earlier ones.
		for _, candidate := range slices.Backward(candidates) {
			caused, err := f.caused(ctx, candidate, d)
			if err != nil {
				return err
			}
			// Across a gap the order is unknown, and two objects may own each other.
			if caused && candidate.root() != d {
				d.setCause(candidate)
				break
			}
		}
	}
	return nil
}

func (f finder) caused(ctx context.Context, candidate, d *deletion) (bool, error) {
	earlier, err := f.beganBefore(ctx, d, candidate.earliest)
	if earlier && candidate.copy.Dying && !d.requested.IsZero() {
		// The candidate's oldest write on record may be from long after its deletion began, as a stuck Namespace's status is.
		earlier = d.requested.Add(clockSlack).Before(candidate.requested)
	}
	if earlier || err != nil {
		return false, err
	}
	return f.stillUnderWay(ctx, candidate, d)
}

// rewind replaces a deletion's copy with the object as it was when the cascade began. Its controller may have scaled it down or released it since.
func (f finder) rewind(ctx context.Context, d *deletion) error {
	start := d.root().began
	if d.object == nil || d.cause == nil || d.copy.ModRevision < start {
		return nil
	}
	earlier, err := f.record.Copy(ctx, d.key, start-1)
	if err != nil || earlier == nil || earlier.Certainty != past.Exact {
		return err
	}
	if o := cluster.Read(ctx, f.store, earlier.KeyValue); o.UID == d.object.UID && o.Deletion == nil && !o.Is(cluster.Unreadable) {
		d.copy, d.object = earlier, o
	}
	return nil
}
