package plan

import "github.com/etcdrescue/etcdrescue/recover/cluster"

// guardEdit objects to an edit that would have the object collected. It reports whether the edit is still to be made.
func (r *repair) guardEdit(o, next *cluster.Object) bool {
	if !r.ownerless(next) || r.ownerless(o) {
		return true
	}
	if r.addSkipObjection(Conflict, o.Key, "%s would be collected at once, as none of its new owners exists", r.Name(o.Key)) {
		r.skip(o.Key, "none of its new owners exists")
	}
	return false
}

// guardCollisions keeps a field from taking back an address or a volume that another object has now. It reports whether the edit is still to be made.
func (r *repair) guardCollisions(o, next *cluster.Object) bool {
	set, returning := r.newRestoreSet(), &restoredObject{Object: next, current: o}
	why := set.addressConflict(returning, set.takenAddresses())
	if was, is := o.Claim(), next.Claim(); was != nil && is != nil && was.Volume != is.Volume {
		returning.current = nil // for the volume that it now names, it counts as a new claim
	}
	if why == "" {
		why = set.volumeConflict(returning)
	}
	if why != "" && r.addSkipObjection(Conflict, o.Key, "%s %s", r.Name(o.Key), why) {
		r.skip(o.Key, "it "+why)
	}
	return why == ""
}
