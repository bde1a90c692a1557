package diagnose

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

func (p *pass) stuck(o *cluster.Object) bool {
	return o.Deletion != nil && p.Clock.Now.Sub(o.Deletion.Deadline) > p.StuckAfter
}

func (p *pass) inGrace(o *cluster.Object) bool {
	return o.Resource == registry.Pods && o.Deletion != nil && o.Deletion.Grace > 0 && o.Deletion.Deadline.After(p.Clock.Now)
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

// awaitsKubelet is false once only finalizers hold a pod: the kubelet, or a forced delete, has set its grace period to zero.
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

// resistsPurge reports whether a purge cannot get rid of an object: it is already terminating, or it fails the list that the purge needs.
func (p *pass) resistsPurge(o *cluster.Object) bool {
	return o.Deletion != nil || p.outages.BreaksLists(o)
}

// contentHolders lists what a purge has not got rid of, and the dead conversion webhooks that keep it from the rest.
func (p *pass) contentHolders(container *cluster.Object) []*cluster.Object {
	holders := p.tooLargeToDelete(container)
	for _, o := range p.Inside(container.Ref) {
		if p.resistsPurge(o) {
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
	if !slices.Contains(state.Finalizers, finalizer.Namespace) {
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
	return len(p.model.WaitsFor(o, name)) > 0 && (name != finalizer.Foreground || !p.inOwnerCycle(o))
}

func distinct(objects []*cluster.Object) []*cluster.Object {
	slices.SortFunc(objects, func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(objects)
}
