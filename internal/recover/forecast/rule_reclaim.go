package forecast

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// reclaim erases a volume that has lost its claim, unless its policy is Retain.
var reclaim = rule{
	written: func(r *run, old, o *cluster.Object) {
		if r.dueForReclaim(o) && (old == nil || !r.before.dueForReclaim(old) || (old.Deletion != nil && o.Deletion == nil)) {
			r.release(o, o, "it has no claim")
		}
		// A volume whose claim names another is released.
		if was, is := old.Claim(), o.Claim(); was != nil && is != nil && was.Volume != "" && is.Volume != "" && is.Volume != was.Volume {
			if pv := r.index.Find(cluster.VolumeRef(was.Volume)); pv != nil && (pv.Opaque() || pv.Volume().HeldFor(o)) {
				r.release(pv, o, r.index.Name(o.Key)+" names another volume")
			}
		}
	},
	gone: func(r *run, o *cluster.Object) {
		switch {
		case o.Resource == registry.Claims && o.Key != "":
			// A volume that is only reserved by name, or that was waiting to be erased already, loses nothing.
			if pv := r.index.VolumeOf(o); pv != nil && !r.wasDueForReclaim(pv) && (pv.Opaque() || pv.Volume().ClaimUID != "") {
				r.release(pv, o, r.index.Name(o.Key)+" goes")
			}
		case o.Resource == registry.Volumes && r.peek(o).removed && o.Key != "" && r.nameIsFree(o):
			r.say(Leaked, "Removing ", o, " leaves the disk at the storage provider.")
		}
	},
	finalizers: []finalizerRule{
		{finalizer.VolumeDeleter, registry.Volumes, (*run).whileBound},
		{finalizer.Provisioner, registry.Volumes, (*run).whileBound},
	},
	needs: func(o *cluster.Object) []registry.Ref {
		if claim := o.Claim(); claim != nil {
			return []registry.Ref{cluster.VolumeRef(claim.Volume)}
		}
		return nil
	},
}

func (l *lookups) dueForReclaim(pv *cluster.Object) bool {
	volume := pv.Volume()
	return volume != nil && volume.Reclaimable() && volume.ClaimUID != "" && l.index.ClaimOf(pv) == nil
}

func (r *run) wasDueForReclaim(pv *cluster.Object) bool {
	old := r.before.index.Get(pv.Key)
	return old != nil && r.before.dueForReclaim(old)
}

func (r *run) retained(data *cluster.Object) bool { return r.Retained != nil && r.Retained(data) }

// release is what happens to a volume that its claim no longer keeps.
func (r *run) release(pv, claim *cluster.Object, why string) {
	f := r.fate(pv)
	if f.released {
		return
	}
	f.released = true
	volume := pv.Volume()
	release := Release{Volume: pv, Claim: claim, Root: r.fate(claim).root}
	switch {
	case volume == nil:
		r.say(Unknown, "The reclaim policy of ", pv, " cannot be read, so the data may be destroyed.")
	case volume.Reclaimable() && !r.retained(pv):
		why = fmt.Sprintf("its reclaim policy is %s, and %s", volume.Reclaim, why)
		// Without one of these finalizers, a volume that is being deleted may be gone before anything erases it.
		erasesFirst := pv.HasFinalizer(finalizer.VolumeDeleter) || pv.HasFinalizer(finalizer.Provisioner)
		release.Loss = r.loss(pv, claim, why)
		if r.terminating(pv) && !erasesFirst && volume.Reclaim == corev1.PersistentVolumeReclaimDelete {
			release.Loss = r.mayLose(pv, why+". As the volume is being deleted too, that depends on the version of Kubernetes and on timing")
			r.say(Unknown, "The disk of ", pv, " is either erased or left at the storage provider.")
		}
		if volume.Reclaim == corev1.PersistentVolumeReclaimDelete {
			r.delete(pv, claim, "it is deleted with its disk")
		}
	}
	r.finish(pv, claim, "it is being deleted, and is no longer bound")
	r.result.Releases = append(r.result.Releases, release)
}

// loss is the effect of erasing a volume or snapshot: DataDestroyed in the first round, and DataAtRisk in the second.
func (r *run) loss(data, claim *cluster.Object, why string) Effect {
	if !r.later {
		return Effect{DataDestroyed, data.Key, true, fmt.Sprintf("The data on %s is destroyed: %s.", r.index.Name(data.Key), why)}
	}
	if heldBy := r.peek(claim).heldBy; heldBy != "" {
		why += " once it no longer waits for " + heldBy
	} else {
		why += " later"
	}
	return r.mayLose(data, why)
}

func (r *run) mayLose(data *cluster.Object, why string) Effect {
	return Effect{DataAtRisk, data.Key, true, fmt.Sprintf("The data on %s may be destroyed: %s.", r.index.Name(data.Key), why)}
}
