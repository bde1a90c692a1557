package diagnose

import (
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// chains holds the questions whose answer depends on an object's holders, on their holders, and so on. Each caches its answers.
type chains struct {
	// onlyWaits reports whether all that holds an object is, in the end, pods that are shutting down and are not stuck.
	onlyWaits func(*cluster.Object) bool
	// mayProgress reports whether waiting could be of use. It is false where something is known to hold an object for good: a cycle,
	// a stopped controller manager, or a holder that is neither being deleted nor due to be.
	mayProgress func(*cluster.Object) bool
	// graceLeft is the longest that an object may still have to wait for a pod's grace period.
	graceLeft   func(*cluster.Object) time.Duration
	ownerCycles func() map[*cluster.Object][]*cluster.Object
}

func (p *pass) newChains() chains {
	// A cycle counts as false, as it waits for ever.
	both := func(a, b bool) bool { return a && b }
	return chains{
		onlyWaits: graph.Fold(p.judgeWaiting, both), mayProgress: graph.Fold(p.judgeProgress, both),
		graceLeft:   graph.Fold(p.ownGrace, func(a, b time.Duration) time.Duration { return max(a, b) }),
		ownerCycles: sync.OnceValue(p.findOwnerCycles),
	}
}

// ownGrace gives what is left of an object's own grace period, and the objects that graceLeft must look at next.
func (p *pass) ownGrace(o *cluster.Object) (left time.Duration, holders []*cluster.Object) {
	if p.inGrace(o) {
		left = o.Deletion.Deadline.Sub(p.Clock.Now)
	}
	return left, p.holders(o)
}

// judgeWaiting decides onlyWaits for one object. A true answer holds only if onlyWaits is also true of each object in provided.
func (p *pass) judgeWaiting(o *cluster.Object) (waits bool, provided []*cluster.Object) {
	if o.Attachment() != nil && o.Deletion == nil {
		// It is detached only after the pods that use its volume have gone.
		if pv := p.Find(cluster.VolumeRef(o.Attachment().Volume)); pv.Volume() != nil && p.ClaimOf(pv) != nil {
			return true, []*cluster.Object{p.ClaimOf(pv)}
		}
	}
	if o.Deletion == nil || o.Fault != nil {
		return false, nil
	}
	if p.inGrace(o) {
		return true, nil
	}
	holders := p.holders(o)
	if o.Resource == registry.Pods && len(o.Finalizers) == 0 {
		return !p.stuck(o) && len(holders) == 0, nil
	}
	return len(holders) > 0 && len(p.ownFinalizers(o)) == 0, holders
}

// judgeProgress decides mayProgress for one object. A true answer holds only if mayProgress is also true of each object in provided.
func (p *pass) judgeProgress(o *cluster.Object) (moves bool, provided []*cluster.Object) {
	switch {
	case o.Attachment() != nil && o.Deletion == nil:
		return p.onlyWaits(o), nil
	case p.outages.BreaksLists(o), p.controllersStopped() && (o.Deletion == nil || needsControllers(o)):
		return false, nil
	case o.Deletion == nil:
		return p.model.Doomed(o) && p.model.UnservedOwner(o) == nil && len(p.outages.Refusers(p.outages.Requests(o)...)) == 0, nil
	case p.stuck(o):
		return p.onlyWaits(o), nil
	}
	return true, p.holders(o)
}
