package diagnose

import (
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/internal/finalizer"
)

func (p *pass) stuck(o *cluster.Object) bool {
	return o.Deletion != nil && p.Clock.Now.Sub(o.Deletion.Deadline) > p.StuckAfter
}

func (p *pass) inGrace(o *cluster.Object) bool {
	return o.Resource == registry.Pods && o.Deletion != nil && o.Deletion.Grace > 0 && o.Deletion.Deadline.After(p.Clock.Now)
}

// graceLeft is the longest that an object may still have to wait for a pod's grace period.
func (p *pass) graceLeft(o *cluster.Object, seen map[*cluster.Object]bool) (left time.Duration) {
	if seen[o] {
		return 0
	}
	if seen[o] = true; p.inGrace(o) {
		left = o.Deletion.Deadline.Sub(p.Clock.Now)
	}
	for _, holder := range p.holders(o) {
		left = max(left, p.graceLeft(holder, seen))
	}
	return left
}

// holders lists what keeps an object from going, or would if it were deleted.
func (p *pass) holders(o *cluster.Object) []*cluster.Object {
	var holders []*cluster.Object
	switch {
	case o.Resource == registry.Namespaces && o.Deletion != nil:
		holders = p.namespaceHolders(o)
	case o.Resource == registry.Definitions && o.Deletion != nil:
		holders = cluster.Where(p.Inside(o.Ref), p.lingers)
	case o.Pod() != nil && awaitsKubelet(o):
		holders = p.brokenNode(o.Pod().Node)
	case o.Attachment() != nil:
		holders = p.brokenNode(o.Attachment().Node)
	}
	for _, name := range o.Finalizers {
		holders = append(holders, p.model.WaitsFor(o, name)...)
	}
	if o.Deletion != nil && len(o.Finalizers) > 0 {
		// Removing a finalizer is an update, which needs every webhook on its way.
		holders = append(holders, p.outages.WebhooksOver(o, admissionv1.Update)...)
	}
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

func (p *pass) namespaceHolders(ns *cluster.Object) []*cluster.Object {
	var holders []*cluster.Object
	checked := map[registry.Resource]bool{}
	for _, o := range p.InNamespace(ns.Name) {
		if p.lingers(o) {
			holders = append(holders, o)
		} else if !checked[o.Resource] {
			checked[o.Resource] = true
			holders = append(holders, p.outages.WebhooksOver(o, admissionv1.Delete)...)
			if crd := p.outages.ConversionOf(o); crd != nil {
				holders = append(holders, crd)
			}
		}
	}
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
	return len(p.model.WaitsFor(o, name)) > 0 && (name != finalizer.Foreground || !p.ownsItself(o))
}

// ownsItself finds a cycle of owners, in which each would wait for the next for ever.
func (p *pass) ownsItself(o *cluster.Object) bool {
	seen := map[*cluster.Object]bool{}
	for queue := []*cluster.Object{o}; len(queue) > 0; queue = queue[1:] {
		for _, dependent := range p.Dependents(queue[0].UID) {
			if !seen[dependent] {
				queue, seen[dependent] = append(queue, dependent), true
			}
		}
	}
	return seen[o]
}

// onlyWaits reports whether all that holds an object is, in the end, pods that are shutting down in good time.
func (p *pass) onlyWaits(o *cluster.Object) bool {
	if verdict, known := p.onlyWaitsCache[o]; known {
		return verdict
	}
	p.onlyWaitsCache[o] = false // a cycle waits for ever
	p.onlyWaitsCache[o] = p.judgeWaiting(o)
	return p.onlyWaitsCache[o]
}

func (p *pass) judgeWaiting(o *cluster.Object) bool {
	if o.Attachment() != nil && o.Deletion == nil {
		// It is detached only after the pods that use its volume have gone.
		pv := p.Find(cluster.VolumeRef(o.Attachment().Volume))
		return pv.Volume() != nil && p.ClaimOf(pv) != nil && p.onlyWaits(p.ClaimOf(pv))
	}
	if o.Deletion == nil || o.Fault != nil {
		return false
	}
	if p.inGrace(o) {
		return true
	}
	holders := p.holders(o)
	if o.Resource == registry.Pods && len(o.Finalizers) == 0 {
		return !p.stuck(o) && len(holders) == 0
	}
	return len(holders) > 0 &&
		!slices.ContainsFunc(o.Finalizers, func(name string) bool { return !p.waitsForObjects(o, name) }) &&
		!slices.ContainsFunc(holders, func(holder *cluster.Object) bool { return !p.onlyWaits(holder) })
}

// stuckFinding starts the finding on a stuck object with what all of them share.
func (p *pass) stuckFinding(o *cluster.Object) (*Finding, []*cluster.Object) {
	holders := p.holders(o)
	f := &Finding{BlockedBy: keys(holders), Fixes: p.stuckFixes(o, holders)}
	f.Evidence = slices.Concat([]string{p.deletionEvidence(o)}, describeFinalizers(o.Finalizers, o.Deletion.Managers))
	var causes []string
	if own := slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return p.waitsForObjects(o, name) }); len(own) > 0 {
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
	if f.Severity != Note {
		f.Fixes = append(f.Fixes, p.cancelFixes(o)...)
	}
	return f, holders
}

func distinct(objects []*cluster.Object) []*cluster.Object {
	slices.SortFunc(objects, func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(objects)
}
