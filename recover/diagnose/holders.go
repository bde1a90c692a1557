package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/internal/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/internal/graph"
	"github.com/etcdrescue/etcdrescue/recover/internal/outage"
)

// chains answers the questions that lead from an object to all that holds it, each once for any object.
type chains struct {
	// onlyWaits reports whether all that holds an object is, in the end, pods that are shutting down in good time.
	onlyWaits func(*cluster.Object) bool
	// mayMove reports whether waiting could be of use. It is false where something is known to hold an object for good: a cycle,
	// a stopped controller manager, or a holder that is neither being deleted nor due to be.
	mayMove func(*cluster.Object) bool
	// graceLeft is the longest that an object may still have to wait for a pod's grace period.
	graceLeft   func(*cluster.Object) time.Duration
	ownerCycles func() map[*cluster.Object]bool
}

func (p *pass) newChains() chains {
	// A cycle counts as false, as it waits for ever.
	both := func(a, b bool) bool { return a && b }
	return chains{
		onlyWaits: graph.Fold(p.judgeWaiting, both), mayMove: graph.Fold(p.judgeMoving, both),
		graceLeft:   graph.Fold(p.ownGrace, func(a, b time.Duration) time.Duration { return max(a, b) }),
		ownerCycles: sync.OnceValue(p.findOwnerCycles),
	}
}

func (p *pass) stuck(o *cluster.Object) bool {
	return o.Deletion != nil && p.Clock.Now.Sub(o.Deletion.Deadline) > p.StuckAfter
}

func (p *pass) inGrace(o *cluster.Object) bool {
	return o.Resource == registry.Pods && o.Deletion != nil && o.Deletion.Grace > 0 && o.Deletion.Deadline.After(p.Clock.Now)
}

// ownGrace is one object's part in graceLeft.
func (p *pass) ownGrace(o *cluster.Object) (left time.Duration, holders []*cluster.Object) {
	if p.inGrace(o) {
		left = o.Deletion.Deadline.Sub(p.Clock.Now)
	}
	return left, p.holders(o)
}

// holders lists what keeps an object from going, or would if it were deleted.
func (p *pass) holders(o *cluster.Object) []*cluster.Object {
	holders, known := p.holdersCache[o]
	if !known {
		holders = slices.Clip(p.findHolders(o))
		p.holdersCache[o] = holders
	}
	return holders
}

func (p *pass) findHolders(o *cluster.Object) []*cluster.Object {
	var holders []*cluster.Object
	switch {
	case o.Resource == registry.Namespaces && o.Deletion != nil:
		holders = p.namespaceHolders(o)
	case o.Resource == registry.Definitions && o.Deletion != nil:
		holders = p.contentHolders(o)
	case o.Pod() != nil && awaitsKubelet(o):
		holders = p.brokenNode(o.Pod().Node)
	case o.Attachment() != nil:
		holders = p.brokenNode(o.Attachment().Node)
	}
	for _, name := range o.Finalizers {
		holders = append(holders, p.model.WaitsFor(o, name)...)
	}
	holders = append(holders, p.outages.Refusers(p.requests(o)...)...)
	if crd := p.outages.ConversionOf(o); crd != nil && o.Deletion != nil {
		holders = append(holders, crd)
	}
	return distinct(holders)
}

// awaitsKubelet is false once the kubelet, or a forced delete, has cut the grace period to nothing.
func awaitsKubelet(pod *cluster.Object) bool {
	return pod.Deletion == nil || pod.Deletion.Grace > 0 || len(pod.Finalizers) == 0
}

// brokenNode is the Node, if it exists and does not answer, or its runtime is down.
func (p *pass) brokenNode(name string) []*cluster.Object {
	if node := p.Find(cluster.NodeRef(name)); node != nil && (!p.NodeState(name).MayBeAlive() || p.runtimeFault(name) != "") {
		return []*cluster.Object{node}
	}
	return nil
}

// lingers is true of an object that has been asked to go and has not, or that the API cannot list in order to ask.
func (p *pass) lingers(o *cluster.Object) bool {
	return o.Deletion != nil || p.outages.BreaksLists(o)
}

// contentHolders lists what a purge has not got rid of, and the dead conversion webhooks that keep it from the rest.
func (p *pass) contentHolders(container *cluster.Object) []*cluster.Object {
	holders := p.tooLargeToDelete(container)
	for _, o := range p.Inside(container.Ref) {
		if p.lingers(o) {
			holders = append(holders, o)
		} else if crd := p.outages.ConversionOf(o); crd != nil && crd != container {
			holders = append(holders, crd)
		}
	}
	return holders
}

// requests lists what must be admitted for a deletion to go on: the object's own requests, and the deletes of what it waits for.
func (p *pass) requests(o *cluster.Object) []outage.Request {
	if o.Deletion == nil || len(p.outages.Hooks) == 0 {
		return nil
	}
	requests := p.outages.Requests(o)
	next := p.Inside(o.Ref)
	if o.HasFinalizer(finalizer.Foreground) {
		next = slices.Concat(next, p.model.WaitsFor(o, finalizer.Foreground))
	}
	for _, other := range next {
		if other.Deletion == nil && other.Fault == nil {
			requests = append(requests, p.outages.Requests(other)...)
		}
	}
	return requests
}

func (p *pass) namespaceHolders(ns *cluster.Object) []*cluster.Object {
	holders := p.contentHolders(ns)
	state := ns.NamespaceState()
	if !slices.Contains(state.Finalizers, "kubernetes") {
		return holders
	}
	// A dead conversion webhook can fail the purge even of a namespace that never held its resource.
	for _, crd := range p.outages.Definitions {
		blames := func(failure string) bool {
			return strings.Contains(failure, "conversion webhook for "+crd.Definition().Group+"/")
		}
		if slices.ContainsFunc(state.Failures, blames) {
			holders = append(holders, crd)
		}
	}
	return append(holders, p.outages.APIServices...)
}

// waitsForObjects reports whether a finalizer is doing its job: the fix then lies with what it waits for.
func (p *pass) waitsForObjects(o *cluster.Object, name string) bool {
	return len(p.model.WaitsFor(o, name)) > 0 && (name != finalizer.Foreground || !p.ownerCycles()[o])
}

// findOwnerCycles gives the objects on a cycle of owners that a foreground deletion has reached. Each would wait for the next for ever.
func (p *pass) findOwnerCycles() map[*cluster.Object]bool {
	waiting := cluster.Where(p.Objects(), func(o *cluster.Object) bool { return o.HasFinalizer(finalizer.Foreground) })
	return graph.Cycles(waiting, func(o *cluster.Object) []*cluster.Object { return p.Dependents(o.UID) })
}

// judgeWaiting is one object's part in onlyWaits, which must then be true of some others too.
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

// judgeMoving is one object's part in mayMove, which must then be true of some others too.
func (p *pass) judgeMoving(o *cluster.Object) (moves bool, provided []*cluster.Object) {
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

// stuckFinding starts the finding on a stuck object with what all of them share.
func (p *pass) stuckFinding(o *cluster.Object) (*Finding, []*cluster.Object) {
	holders := p.holders(o)
	f := &Finding{BlockedBy: keys(holders), Fixes: p.stuckFixes(o, holders)}
	f.Evidence = slices.Concat([]string{p.deletionEvidence(o)}, describeFinalizers(o.Finalizers, o.Deletion.Managers))
	var causes []string
	if own := p.ownFinalizers(o); len(own) > 0 {
		causes = append(causes, "the finalizer "+strings.Join(own, " and "))
	}
	if len(holders) > 0 {
		causes = append(causes, p.Some(holders))
	}
	f.Summary = "Terminating for " + p.since(o.Deletion.Deadline)
	switch {
	case p.onlyWaits(o):
		f.Severity = Note
		f.Summary += ", but it only waits for pods that are still shutting down."
	case len(causes) > 0:
		f.Summary += ", held by " + strings.Join(causes, ", and by ") + "."
	default:
		f.Summary += " with no finalizer left: the API server finishes a deletion only during a request."
		f.Fixes = append(f.Fixes, p.kubectlDelete("Asks again, which lets the API server finish.", o.Key))
	}
	if o.Deletion.Grace < 0 {
		f.Summary += " " + negativeGrace(o)
	}
	if job := p.JobOf(o); job != nil && o.HasFinalizer(finalizer.JobTracking) {
		f.Evidence = append(f.Evidence, p.listed("to be counted in the status of", []*cluster.Object{job})...)
	}
	if f.Severity != Note {
		p.addSuspects(f, o)
		f.Fixes = append(f.Fixes, p.cancelFixes(o)...)
	}
	return f, holders
}

// ownFinalizers are those that wait for a controller rather than for another object.
func (p *pass) ownFinalizers(o *cluster.Object) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return p.waitsForObjects(o, name) })
}

func negativeGrace(o *cluster.Object) string {
	return fmt.Sprintf("Its deletionGracePeriodSeconds is negative (%d), which older API servers store and then never get past.", int64(o.Deletion.Grace.Seconds()))
}

func distinct(objects []*cluster.Object) []*cluster.Object {
	slices.SortFunc(objects, func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(objects)
}
