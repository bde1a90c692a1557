package forecast

import (
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// skippedCleanup reports the finalizers whose controllers never get to do their work, because someone else removes the finalizer
// or deletes the object's key.
var skippedCleanup = rule{
	written: func(r *run, old, o *cluster.Object) {
		// Cancelling a deletion drops the finalizers that only served it.
		if old == nil || (old.Deletion != nil && o.Deletion == nil) {
			return
		}
		for _, name := range r.fate(old).finalizers {
			if !r.hasFinalizer(o, name) {
				r.skipFinalizer(o, name)
			}
		}
	},
	ended: func(r *run, o *cluster.Object) {
		if !r.peek(o).removed {
			return
		}
		for _, name := range o.Finalizers {
			if name != finalizer.Orphan && name != finalizer.Foreground {
				r.skipFinalizer(o, name)
			}
		}
	},
}

func (r *run) skipFinalizer(o *cluster.Object, name string) {
	known, _ := finalizer.LookUp(name)
	r.say(CleanupSkipped, "The finalizer "+name+" on ", o, " is skipped: "+known.Leak+".")
}
