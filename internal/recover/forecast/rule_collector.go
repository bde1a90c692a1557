package forecast

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const byCollector = "the garbage collector deletes it"

// collector is the garbage collector: it deletes an object when no owner is left that keeps it.
var collector = rule{
	written: func(r *run, old, o *cluster.Object) {
		if r.ownerless(o) && (old == nil || !r.before.ownerless(old)) {
			r.collect(o, nil)
		}
		if old != nil && old.Deletion != nil && o.Deletion == nil && len(o.Owners) > 0 {
			r.say(Leaked, "The garbage collector has seen the deletion of ", o,
				" begin, and ignores such an object until kube-controller-manager restarts: if its owners are deleted before then, it stays behind.")
		}
	},
	marked: func(r *run, o *cluster.Object) {
		if r.inForeground(o) {
			r.releaseDependents(o)
		}
	},
	gone: func(r *run, o *cluster.Object) {
		r.releaseDependents(o)
		for _, ref := range o.Owners {
			if owner, _ := r.index.Owner(o, ref); ref.Blocks && r.inForeground(owner) {
				r.finish(owner, o, "no dependent blocks it any more")
			}
		}
	},
	finalizers: []finalizerRule{
		{finalizer.Orphan, "", noHold},
		{finalizer.Foreground, "", func(r *run, o *cluster.Object) hold {
			return hold{by: r.index.Dependents(o.UID), while: func(dependent *cluster.Object) bool {
				return !r.peek(dependent).disowned && blocksOwner(dependent, o)
			}}
		}},
	},
}

func blocksOwner(dependent, owner *cluster.Object) bool {
	return slices.ContainsFunc(dependent.Owners, func(ref registry.Owner) bool { return ref.UID == owner.UID && ref.Blocks })
}

func (r *run) inForeground(o *cluster.Object) bool {
	return r.terminating(o) && r.hasFinalizer(o, finalizer.Foreground)
}

// orphans reports whether an owner that has gone leaves its dependents in place. Deleting the owner's key in etcd never has that
// result by itself: only a sweep can strip the references.
func (r *run) orphans(owner *cluster.Object) bool {
	if r.peek(owner).removed {
		return r.Sweep && (r.Orphan || owner.HasFinalizer(finalizer.Orphan))
	}
	return r.hasFinalizer(owner, finalizer.Orphan)
}

func (r *run) releaseDependents(owner *cluster.Object) {
	orphans, sweeps := r.orphans(owner), r.sweeps(owner)
	for _, o := range r.dependents(owner) {
		if (o.Deletion != nil && !sweeps) || !r.present(o) {
			continue
		}
		switch f := r.fate(o); {
		case !orphans:
			f.collectedBy = owner
		case sweeps:
			r.result.Orphans = append(r.result.Orphans, o)
		}
		if cause := r.fate(o).collectedBy; cause != nil {
			r.collect(o, cause)
		}
	}
}

// dependents lists an owner's dependents. It finds them by the owner's name if its UID cannot be read.
func (l *lookups) dependents(owner *cluster.Object) []*cluster.Object {
	if !owner.Opaque() {
		return l.index.Dependents(owner.UID)
	}
	return l.namedAsOwner.get(owner.Ref, func(add func(registry.Ref, *cluster.Object)) {
		for _, o := range l.index.Objects() {
			for _, ref := range o.Owners {
				if found, _ := l.index.Owner(o, ref); found != nil && found.Opaque() {
					add(found.Ref, o)
				}
			}
		}
	})
}

// collect deletes an object unless an owner keeps it.
func (r *run) collect(o, cause *cluster.Object) {
	f := r.fate(o)
	for ; f.ownersChecked < len(o.Owners); f.ownersChecked++ {
		if owner, gone := r.index.Owner(o, o.Owners[f.ownersChecked]); !gone && (owner == nil || (r.present(owner) && !r.inForeground(owner))) {
			f.disowned = true
			r.wake(o)
			return
		}
	}
	if owner := r.unservedOwner(o); owner != nil && !r.sweeps(cause) {
		r.recordCause(o, cause, byCollector)
		what := "the kind " + owner.Kind + " to be served in " + owner.APIVersion + ", as the garbage collector cannot look its owner up"
		r.await(o, []hold{indefinitely(o, what)}, func() { r.delete(o, cause, byCollector) })
		return
	}
	if cause != nil && r.inForeground(cause) && r.live(o) && len(r.index.Dependents(o.UID)) > 0 {
		r.passOnForeground(o)
	}
	r.take(o, cause, byCollector)
}

// passOnForeground makes a dependent wait for its own dependents, as foreground deletion does. If one of those is already waiting,
// the garbage collector assumes a cycle, and stops the dependent from blocking its owners.
func (r *run) passOnForeground(o *cluster.Object) {
	r.dropFinalizers(o, finalizer.Orphan, finalizer.Foreground)
	f := r.fate(o)
	f.finalizers = append(f.finalizers, finalizer.Foreground)
	if slices.ContainsFunc(r.index.Dependents(o.UID), r.inForeground) {
		f.disowned = true
		r.wake(o)
	}
}

// unserved is true of an owner that is named in a version that is not served, or that is absent and whose CRD is too.
func (l *lookups) unserved(o *cluster.Object, ref registry.Owner) bool {
	_, gone := l.index.Owner(o, ref)
	return l.index.VersionIsGone(ref.APIVersion, ref.Kind) || (gone && l.index.KindIsGone(ref.APIVersion, ref.Kind))
}

// ownerless reports whether an object has owners, and all of them are gone.
func (l *lookups) ownerless(o *cluster.Object) bool {
	return len(o.Owners) > 0 && !slices.ContainsFunc(o.Owners, func(ref registry.Owner) bool {
		_, gone := l.index.Owner(o, ref)
		return !gone
	})
}
