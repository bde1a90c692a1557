package plan

import (
	"context"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

// guardEdit objects to an edit that would have controllers destroy something. It reports whether the edit is still to be made.
func (r *repair) guardEdit(ctx context.Context, o, next *cluster.Object) (bool, error) {
	if r.ownerless(next) && !r.ownerless(o) {
		if r.addObjection(Conflict, o.Key, "%s would be collected at once, outside the backup, as none of its new owners exists", r.Name(o.Key)) {
			r.skip(o.Key, "none of its new owners exists")
		}
		return false, nil
	}
	if r.dueForReclaim(next) && !r.dueForReclaim(o) {
		if r.addObjection(VolumeReclaim, o.Key, "%s would have the reclaim policy %s and no claim, so its data would be destroyed", r.Name(o.Key), next.Volume().Reclaim) {
			r.addIrreversible(forecast.DataDestroyed, o.Key, "The data on %s will be destroyed.", r.Name(o.Key))
		}
	}
	// A volume whose claim names another is released.
	if was, is := o.Claim(), next.Claim(); was != nil && was.Volume != "" && is.Volume != "" && is.Volume != was.Volume {
		retains, _, err := r.guardReclaim(ctx, o)
		r.first = append(r.first, retains...)
		return true, err
	}
	return true, nil
}

func (r *repair) dueForReclaim(pv *cluster.Object) bool {
	volume := pv.Volume()
	return volume != nil && volume.Reclaimable() && volume.ClaimUID != "" && r.ClaimOf(pv) == nil
}
