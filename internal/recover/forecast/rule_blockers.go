package forecast

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// blockers makes controllers try again: when a dead webhook, a dead APIService or a value that fails lists is removed or
// mended, the deletions that it held up go on.
var blockers = rule{
	first: func(r *run) {
		// Any write may mend a blocker: it may bring back a webhook's Service, or a CRD's version.
		if len(r.Written) == 0 {
			return
		}
		for _, blocker := range r.before.allBlockers() {
			if now := r.index.Get(blocker.Key); !r.isBlocker(now) {
				r.retry(blocker, now)
			} else if r.mayMendBlamed(blocker, now) {
				r.fate(now).lifted = true
				r.retry(blocker, now)
			}
		}
	},
	gone: func(r *run, o *cluster.Object) {
		if r.isBlocker(o) {
			r.retry(o, o)
		}
		if o.Policy() == nil {
			return
		}
		for _, binding := range r.index.Admitters() {
			if binding.PolicyBinding() != nil && binding.PolicyBinding().Policy == o.Ref && r.isBlocker(binding) {
				r.lift(binding)
			}
		}
	},
}

// mayMendBlamed reports whether a write may have mended a webhook configuration or policy binding that a condition still blames.
// Conditions describe the time before the write, so they do not prove that it still fails.
func (r *run) mayMendBlamed(before, now *cluster.Object) bool {
	if !r.outages.Fails(now) || r.outages.IsBroken(now) {
		return false
	}
	if r.before.outages.IsBroken(before) || before != now {
		return true
	}
	binding := now.PolicyBinding()
	return binding != nil && slices.ContainsFunc(r.Written, func(o *cluster.Object) bool {
		return o.Ref == binding.Policy || slices.Contains(r.index.ParametersOf(binding), o)
	})
}

func (l *lookups) isBlocker(o *cluster.Object) bool {
	switch o.Resource {
	case registry.APIServices, registry.Definitions, registry.MutatingWebhooks, registry.ValidatingWebhooks, cluster.MutatingBindings, cluster.ValidatingBindings:
		if x := l.outages; slices.Contains(x.APIServices, o) || slices.Contains(x.Definitions, o) || x.Fails(o) {
			return true
		}
	}
	return o.Key != "" && l.outages.BreaksLists(o)
}

func (l *lookups) allBlockers() []*cluster.Object {
	return cluster.Where(l.index.Objects(), l.isBlocker)
}

// admits records an effect if the API server refuses to delete an object, and reports false if it always will. A deletion that
// only a dead webhook refuses is still forecast, because it succeeds once the webhook is mended.
func (r *run) admits(o *cluster.Object) bool {
	if o.Resource == registry.Namespaces && slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}, o.Name) {
		r.say(Refused, "The API server never deletes ", o, ".")
		return false
	}
	if dead := r.webhooksOver(o, admissionv1.Delete); len(dead) > 0 {
		r.say(Refused, "A request to delete ", o, " fails until "+r.index.Some(dead)+" lets it pass.")
	}
	return true
}

// blockedBy is a hold that lasts until the dead webhooks that fail an operation on o are mended.
func (r *run) blockedBy(o *cluster.Object, operation admissionv1.OperationType) hold {
	return r.untilMended(r.webhooksOver(o, operation))
}

func (l *lookups) webhooksOver(o *cluster.Object, operation admissionv1.OperationType) []*cluster.Object {
	dead := l.outages.Refusers(outage.Request{Object: o, Operation: operation})
	if crd := l.outages.ConversionOf(o); crd != nil {
		return append(dead, crd)
	}
	return dead
}

func (r *run) untilMended(blockers []*cluster.Object) hold {
	if len(blockers) == 0 {
		return hold{}
	}
	return hold{by: blockers, while: func(o *cluster.Object) bool { return !r.peek(o).lifted }}
}

func (r *run) lift(blocker *cluster.Object) {
	r.fate(blocker).lifted = true
	r.queue = append(r.queue, func() { r.retry(blocker, blocker) })
}

// retry continues the deletions that a blocker held up before the change. cause is the object now at the blocker's key.
func (r *run) retry(blocker, cause *cluster.Object) {
	if r.before.outages.BreaksLists(blocker) {
		for _, c := range r.containersOf(cause) {
			r.resumePurge(c, cause)
			r.finish(c, cause, "its purge goes on")
		}
	}
	for _, held := range r.before.heldBy(blocker) {
		o := r.index.Get(held.Key)
		if !r.present(o) {
			continue
		}
		r.finish(o, cause, "nothing blocks its deletion any more")
		for _, c := range r.containersOf(o) {
			if r.terminating(c) {
				r.recordCause(c, cause, "its purge goes on")
				r.purge(c)
			}
		}
		if o.Deletion == nil && len(o.Owners) > 0 {
			r.collect(o, cause)
		}
	}
}

// heldBy lists the objects that are due to go, and whose deletion must pass a webhook or policy, or fails on a dead APIService.
func (l *lookups) heldBy(blocker *cluster.Object) []*cluster.Object {
	return l.blocked.get(blocker.Key, func(add func(string, *cluster.Object)) {
		for _, o := range l.index.Objects() {
			if o.Deletion == nil && (len(l.outages.Hooks)+len(l.outages.Definitions) == 0 || !l.doomed(o)) {
				continue
			}
			var blockers []*cluster.Object
			// A hook that is only a suspect counts too: if it is the cause, lifting it sets all this off.
			for _, i := range l.outages.Interceptions(l.outages.Requests(o)...) {
				blockers = append(blockers, i.Hook.Admitter)
			}
			if crd := l.outages.ConversionOf(o); crd != nil {
				blockers = append(blockers, crd)
			}
			if o.Deletion != nil && o.Resource == registry.Namespaces {
				blockers = append(blockers, l.outages.APIServices...)
			}
			for _, blocker := range blockers {
				add(blocker.Key, o)
			}
		}
	})
}

// doomed reports whether a purge or the garbage collector is trying to delete an object.
func (l *lookups) doomed(o *cluster.Object) bool {
	return slices.ContainsFunc(l.containersOf(o), func(c *cluster.Object) bool { return c.Deletion != nil }) ||
		slices.ContainsFunc(o.Owners, func(ref registry.Owner) bool {
			owner, gone := l.index.Owner(o, ref)
			return gone || (owner != nil && owner.Deletion != nil)
		})
}
