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
