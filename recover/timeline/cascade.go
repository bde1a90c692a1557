package timeline

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// linkCauses ties each loaded deletion to the one that led to it: that of its Namespace or CRD, of an owner, or of a volume's claim.
// What was already on its way out when that began has no cause there.
func (f finder) linkCauses(ctx context.Context, all []*deletion) error {
	byRef, byUID := map[registry.Ref][]*deletion{}, map[types.UID][]*deletion{}
	for _, d := range all {
		if byRef[d.ref] = append(byRef[d.ref], d); d.object != nil && d.object.UID != "" {
			byUID[d.object.UID] = append(byUID[d.object.UID], d)
		}
	}
	for _, d := range all {
		var suspects []*deletion
		if d.object != nil {
			for _, owner := range d.object.Owners {
				suspects = append(suspects, byUID[owner.UID]...)
			}
			if volume := d.object.Volume(); volume != nil {
				suspects = append(suspects, byUID[volume.ClaimUID]...)
			}
		}
		for _, container := range containers(d.ref) {
			suspects = append(suspects, byRef[container]...)
		}
		// The container comes first, and of several deletions of one object the last.
		for _, suspect := range slices.Backward(suspects) {
			caused, err := f.caused(ctx, suspect, d)
			if err != nil {
				return err
			}
			// Across a gap the order is unknown, and two objects may own each other.
			if caused && !suspect.follows(d) {
				d.cause = suspect
				break
			}
		}
	}
	return nil
}

// follows reports whether other is d or one of its causes.
func (d *deletion) follows(other *deletion) bool {
	for ; d != nil; d = d.cause {
		if d == other {
			return true
		}
	}
	return false
}

func (f finder) caused(ctx context.Context, suspect, d *deletion) (bool, error) {
	if earlier, err := f.beganBefore(ctx, d, suspect.earliest); earlier || err != nil {
		return false, err
	}
	return f.purged(ctx, suspect, d)
}

// rewind takes an object back to when its cascade began. Since then, its controller may have scaled it down or released it.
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

// whyRetired says why an object that nobody named is not worth bringing back, or nothing.
func (f finder) whyRetired(ctx context.Context, d *deletion) string {
	if d.object == nil || d.object.Fault != nil {
		return ""
	}
	o := d.object
	if o.Resource == jobs {
		// A purge also takes finished Jobs that nothing would have retired. Without its record, such a Job may be run again.
		if value, err := f.store.Read(ctx, d.copy.KeyValue); err == nil && finishedJob(value) &&
			(d.cause == nil || o.Controller() != nil || jobOf(value).Spec.TTLSecondsAfterFinished != nil) {
			return "the Job had finished"
		}
	}
	switch {
	case d.cause != nil:
		return ""
	case o.Controller() != nil:
		return "its controller retired it, or makes it again"
	case o.Pod() != nil && o.Pod().Finished():
		return "the pod had finished"
	case o.Resource == registry.Nodes || o.Resource == csiNodes:
		return "its kubelet registers the node again when it is next started"
	case o.APIService() != nil && o.APIService().Service == nil:
		return "the API server registers its own groups"
	case o.Volume() != nil && o.Volume().ClaimUID != "" && o.Volume().Phase != corev1.VolumeBound:
		return "its claim had gone before"
	}
	return ""
}
