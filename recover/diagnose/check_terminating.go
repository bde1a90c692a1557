package diagnose

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var terminating = Check{
	Name:      "terminating",
	Subject:   "any object, as a note",
	When:      "It is being deleted, and is not yet stuck. The note says what holds it, and is no reason for `delete` to remove it.",
	Lookalike: "What is inside a terminating namespace, or belongs to a terminating CRD, is covered by the finding on that Namespace or CRD.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.noteTerminating) },
}

// terminatingNamespaceOrCRD lists an object's Namespace and its CRD, each only if it is being deleted.
func (p *pass) terminatingNamespaceOrCRD(o *cluster.Object) []*cluster.Object {
	both := []*cluster.Object{p.Find(cluster.NamespaceRef(o.Namespace)), p.Find(cluster.DefinitionRef(o.Resource))}
	return cluster.Where(both, func(container *cluster.Object) bool { return container != nil && container.Deletion != nil })
}

func (p *pass) noteTerminating(o *cluster.Object) *Finding {
	if o.Deletion == nil || o.Fault != nil || p.stuck(o) {
		return nil
	}
	if len(p.terminatingNamespaceOrCRD(o)) > 0 {
		return nil
	}
	holders := p.holders(o)
	f := &Finding{
		Severity: Note, BlockedBy: keys(holders),
		Summary:  fmt.Sprintf("Terminating for %s, which does not count as stuck until %s.", p.since(o.Deletion.Deadline), duration.HumanDuration(p.StuckAfter)),
		Evidence: append([]string{"it is " + p.state(o)}, p.listed("waits for", holders)...),
	}
	if p.inGrace(o) {
		f.Summary = "Shutting down, inside its grace period for another " + duration.HumanDuration(o.Deletion.Deadline.Sub(p.Clock.Now)) + "."
	}
	if p.inOwnerCycle(o) {
		f.Summary += " It is " + p.describeCycle(o) + "."
	} else if len(holders) > 0 {
		f.Summary += " It waits for " + p.Some(holders) + "."
	}
	if len(o.Finalizers) > 0 {
		f.Summary += " It has the finalizer " + strings.Join(o.Finalizers, " and ") + "."
	}
	return f
}
