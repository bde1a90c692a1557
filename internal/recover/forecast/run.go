package forecast

import (
	"math"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// run is the state of one forecast. Its index includes the change's writes, and still holds the objects that go: fates says which
// have gone.
type run struct {
	*lookups
	Change
	before *lookups
	rules  []rule
	result *Forecast
	// fencedNodes is Fenced as a set.
	fencedNodes sets.Set[string]
	// limit is the most objects that the run may touch before it gives up.
	limit int

	fates map[*cluster.Object]*fate
	// queue holds the reactions that are due. Rules never call one another, so a long chain of owners needs no deep stack.
	queue []func()
	waits
	// later is set in the second round.
	later bool

	remarks    map[remarkID]*remark
	purgeRisks []purgeRisk
}

// fate is what has happened to one object so far.
type fate struct {
	// cause is the object that takes it along, root the object of the change at the start of that chain, and how the reason in words.
	cause, root *cluster.Object
	how, heldBy string
	// finalizers are those that it still has.
	finalizers []string

	// deleteRequested is set once the API server has had a request to delete it, and finishing once its finalizers are being waited for.
	deleteRequested, finishing bool
	// removed is set if its key is deleted or overwritten in etcd, and replaced in the second case.
	gone, removed, replaced bool
	later                   bool

	// forced is set on a pod that is deleted without a grace period, tainted on a Node that is out of service, and lifted on a
	// blocker that has been mended.
	forced, tainted, lifted bool
	// These are set once a purge, a scale-down, a detachment or a release of it is under way.
	purging, scaling, detaching, released bool
	// ownersChecked counts the owners, from the first on, that are known not to keep it. They need not be looked at again.
	ownersChecked int
	// collectedBy is an owner whose deletion cascades to it. disowned is set once it no longer blocks the deletion of its owners.
	collectedBy *cluster.Object
	disowned    bool
}

func newRun(rules []rule, before, after *lookups, change Change) *run {
	return &run{
		lookups: after, Change: change, before: before, rules: rules, result: &Forecast{index: after.index, Departures: make([]Departure, 0, len(change.Removed))},
		fates: make(map[*cluster.Object]*fate, len(change.Removed)), remarks: map[remarkID]*remark{},
		fencedNodes: sets.New(change.Fenced...), limit: math.MaxInt,
	}
}

// fate gives the record of an object for writing, and so counts the object as touched.
func (r *run) fate(o *cluster.Object) *fate {
	f := r.fates[o]
	if f == nil {
		f = &fate{root: o, finalizers: o.Finalizers}
		if state := o.NamespaceState(); state != nil {
			f.finalizers = slices.Concat(o.Finalizers, state.Finalizers)
		}
		r.fates[o] = f
	}
	return f
}

// untouched is the fate of an object that nothing has happened to. It is only read.
var untouched fate

// peek gives the record of an object for reading only.
func (r *run) peek(o *cluster.Object) *fate {
	if f := r.fates[o]; f != nil {
		return f
	}
	return &untouched
}

func (r *run) present(o *cluster.Object) bool { return o != nil && !r.peek(o).gone }

func (r *run) terminating(o *cluster.Object) bool {
	return r.present(o) && (o.Deletion != nil || r.peek(o).deleteRequested)
}

// live is true of an object that is there, and is not being deleted.
func (r *run) live(o *cluster.Object) bool { return r.present(o) && !r.terminating(o) }

// nameIsFree reports whether no other object has taken the name of one that has gone.
func (r *run) nameIsFree(o *cluster.Object) bool {
	if o.Key == "" {
		return o.IsAPIObject() && !r.present(r.index.Find(o.Ref))
	}
	return o.IsAPIObject() && !r.peek(o).replaced
}

func (r *run) hasFinalizer(o *cluster.Object, name string) bool {
	return slices.Contains(r.fate(o).finalizers, name)
}

func (r *run) dropFinalizers(o *cluster.Object, names ...string) {
	f := r.fate(o)
	f.finalizers = slices.DeleteFunc(slices.Clone(f.finalizers), func(name string) bool { return slices.Contains(names, name) })
}

// recordCause records why an object goes. The first cause stands.
func (r *run) recordCause(o, cause *cluster.Object, how string) *fate {
	f := r.fate(o)
	if f.how == "" {
		f.how = how
		if cause != nil && cause != o {
			f.cause = cause
			f.root = r.fate(cause).root
		}
	}
	return f
}

func (r *run) start() {
	for _, o := range r.Departed {
		f := r.fate(o)
		f.gone, f.removed = true, true
		r.notifyRules(o, func(rule rule) func(*run, *cluster.Object) { return rule.gone })
	}
	for _, o := range r.Replaced {
		r.replace(o)
	}
	for _, o := range r.Removed {
		r.remove(o, nil, "it is removed from etcd")
	}
	for _, o := range r.Written {
		r.write(o)
	}
	for _, request := range r.Requests {
		r.request(request)
	}
	for _, rule := range r.rules {
		if rule.first != nil {
			rule.first(r)
		}
	}
}

func (r *run) replace(o *cluster.Object) {
	r.fate(o).replaced = true
	r.remove(o, nil, "another object is written in its place")
}

func (r *run) write(o *cluster.Object) {
	old := r.before.index.Get(o.Key)
	if old != nil && !old.Opaque() && !o.Opaque() && old.UID != o.UID {
		r.replace(old)
		old = nil
	}
	r.update(old, o)
}

func (r *run) update(old, o *cluster.Object) {
	r.queue = append(r.queue, func() {
		for _, rule := range r.rules {
			if rule.written != nil {
				rule.written(r, old, o)
			}
		}
		switch {
		case o.Deletion == nil:
		case old == nil || old.Deletion == nil:
			r.notifyRules(o, func(rule rule) func(*run, *cluster.Object) { return rule.marked })
			r.finish(o, nil, "its deletion resumes")
		case len(r.fate(o).finalizers) < len(r.fate(old).finalizers):
			r.finish(o, nil, "its deletion goes on")
		}
	})
}

func (r *run) request(request Request) {
	switch o := request.Object; request.Verb {
	case Delete:
		if r.admits(o) {
			r.deleteInBackground(o, nil, "the API server deletes it")
		}
	case Force:
		r.dropFinalizers(o, finalizer.Orphan, finalizer.Foreground)
		r.force(o, nil, "the API server deletes it")
	case RemoveFinalizer:
		r.dropFinalizers(o, request.Finalizer)
		r.skipFinalizer(o, request.Finalizer)
		if o.Deletion != nil {
			r.fate(o).deleteRequested = true
			r.finish(o, nil, "the API server finishes its deletion")
		}
	case Cancel:
		kept := *o
		kept.Deletion = nil
		r.update(o, &kept)
	case Resume:
		r.recordCause(o, nil, "its deletion goes on")
		r.notifyRules(o, func(rule rule) func(*run, *cluster.Object) { return rule.marked })
		r.finish(o, nil, "its deletion goes on")
	case Lift:
		r.lift(o)
	case Taint:
		r.taint(o)
	}
}

// notifyRules queues every rule's reaction to an object, behind the reactions that are already due.
func (r *run) notifyRules(o *cluster.Object, reaction func(rule) func(*run, *cluster.Object)) {
	r.queue = append(r.queue, func() {
		for _, rule := range r.rules {
			if react := reaction(rule); react != nil {
				react(r, o)
			}
		}
		r.wake(o)
	})
}

// take deletes o as a controller would or, if cause is part of a sweep, removes it from etcd in the controller's place.
func (r *run) take(o, cause *cluster.Object, how string) {
	if r.sweeps(cause) {
		r.remove(o, cause, how)
	} else {
		r.delete(o, cause, how)
	}
}

// sweeps reports whether the objects that cause takes along are removed from etcd too, and not left to controllers.
func (r *run) sweeps(cause *cluster.Object) bool { return r.Sweep && !r.later && r.peek(cause).removed }

// remove deletes a key in etcd, whatever holds the object.
func (r *run) remove(o, cause *cluster.Object, how string) {
	if r.present(o) && !r.Spared[o.Key] {
		f := r.fate(o)
		f.removed, f.how = true, ""
		r.recordCause(o, cause, how)
		r.markGone(o)
	}
}

// delete asks the API server to delete an object.
func (r *run) delete(o, cause *cluster.Object, how string) {
	if !r.present(o) || r.peek(o).deleteRequested {
		return
	}
	f := r.recordCause(o, cause, how)
	r.await(o, []hold{r.blockedBy(o, admissionv1.Delete)}, func() {
		if f.deleteRequested || f.gone {
			return
		}
		f.deleteRequested = true
		if o.Deletion == nil {
			r.notifyRules(o, func(rule rule) func(*run, *cluster.Object) { return rule.marked })
		}
		r.finish(o, cause, how)
	})
}

// deleteInBackground is a delete with the propagation policy Background, which kubectl and the namespace controller send. It
// overrides an orphan or foregroundDeletion finalizer on the object.
func (r *run) deleteInBackground(o, cause *cluster.Object, how string) {
	if r.present(o) && (o.HasFinalizer(finalizer.Orphan) || o.HasFinalizer(finalizer.Foreground)) {
		r.dropFinalizers(o, finalizer.Orphan, finalizer.Foreground)
	}
	r.delete(o, cause, how)
}

// finish lets a terminating object go once nothing holds it any more. It ignores an object that is not terminating.
func (r *run) finish(o, cause *cluster.Object, how string) {
	if !r.terminating(o) || r.peek(o).finishing {
		return
	}
	r.recordCause(o, cause, how).finishing = true
	r.queue = append(r.queue, func() { r.await(o, r.holds(o), func() { r.markGone(o) }) })
}

// holds lists all that an object's deletion waits for.
func (r *run) holds(o *cluster.Object) (holds []hold) {
	f := r.fate(o)
	for _, name := range f.finalizers {
		holds = append(holds, r.finalizerHold(o, name))
	}
	switch {
	case len(f.finalizers) > 0:
		// Removing a finalizer is an update, which needs every webhook on its way.
		holds = append(holds, r.blockedBy(o, admissionv1.Update))
	case !f.deleteRequested && o.Pod() == nil:
		holds = append(holds, indefinitely(o, "another request to delete it"))
	}
	if o.Opaque() {
		holds = append(holds, indefinitely(o, "any finalizers that it has, which cannot be read"))
	}
	if o.Pod() != nil {
		holds = append(holds, r.kubeletHold(o))
	}
	return holds
}

func (r *run) finalizerHold(o *cluster.Object, name string) hold {
	if known := r.ruleFor(o, name); known != nil {
		return known.waitsFor(r, o)
	}
	return indefinitely(o, "the finalizer "+name)
}

// ruleFor is nil for a finalizer whose controller no rule follows.
func (r *run) ruleFor(o *cluster.Object, name string) *finalizerRule {
	for _, rule := range r.rules {
		for i, known := range rule.finalizers {
			if finalizer.Matches(known.name, name) && (known.resource == "" || known.resource == o.Resource) {
				return &rule.finalizers[i]
			}
		}
	}
	return nil
}

func (r *run) markGone(o *cluster.Object) {
	f := r.fate(o)
	if f.gone {
		return
	}
	f.gone, f.later = true, r.later
	r.result.Departures = append(r.result.Departures, Departure{Object: o, Cause: f.cause, Removed: f.removed, Later: f.later, how: f.how, heldBy: f.heldBy})
	r.notifyRules(o, func(rule rule) func(*run, *cluster.Object) { return rule.gone })
}

func (r *run) drain() {
	for len(r.queue) > 0 {
		due := r.queue
		r.queue = nil
		for _, react := range due {
			if len(r.fates) > r.limit {
				return
			}
			react()
		}
	}
}

// conclude runs both rounds and then the rules' final hooks. It gives nil if the run has gone past its limit.
func (r *run) conclude() *Forecast {
	r.drain()
	r.later = true
	r.endWaits()
	if len(r.fates) > r.limit {
		return nil
	}
	r.result.Touched = len(r.fates)
	for _, d := range r.result.Departures {
		for _, rule := range r.rules {
			if rule.ended != nil && !d.Later {
				rule.ended(r, d.Object)
			}
		}
	}
	for _, rule := range r.rules {
		if rule.last != nil {
			rule.last(r)
		}
	}
	r.result.Orphans = slices.DeleteFunc(r.result.Orphans, func(o *cluster.Object) bool { return r.peek(o).removed })
	slices.SortFunc(r.result.Orphans, func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
	r.result.Orphans = slices.Compact(r.result.Orphans)
	return r.result
}
