package diagnose

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// listedInEvidence bounds a finding's size. Explain lists everything.
const listedInEvidence = 50

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// since is the time from then to the cluster's now, as kubectl prints an age.
func (p *pass) since(then time.Time) string {
	return duration.HumanDuration(max(0, p.Clock.Now.Sub(then)))
}

// listed gives a line of evidence for each object, up to a limit.
func (p *pass) listed(label string, objects []*cluster.Object) []string {
	var lines []string
	for _, o := range objects[:min(len(objects), listedInEvidence)] {
		lines = append(lines, fmt.Sprintf("%s: %s (%s)", label, p.Name(o.Key), p.state(o)))
	}
	if rest := objects[len(lines):]; len(rest) > 0 {
		lines = append(lines, fmt.Sprintf("%s, not listed: %s", label, cluster.Tally(rest)))
	}
	return lines
}

// state is an object's condition in a few words.
func (p *pass) state(o *cluster.Object) string {
	var parts []string
	switch {
	case o.Is(cluster.Locked):
		return "encrypted"
	case o.Fault != nil:
		return "unreadable"
	case o.Node() != nil:
		parts = append(parts, string(p.NodeState(o.Name)))
	case o.Pod() != nil && o.Pod().Node == "":
		parts = append(parts, "not scheduled")
	case o.Pod() != nil:
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s on %s", o.Pod().Phase, o.Pod().Node)))
	case o.Volume() != nil:
		parts = append(parts, fmt.Sprintf("%s, reclaim policy %s", cmp.Or(o.Volume().Phase, "Pending"), o.Volume().Reclaim))
	case o.Claim() != nil:
		parts = append(parts, string(cmp.Or(o.Claim().Phase, "Pending")))
	case o.Attachment() != nil:
		parts = append(parts, volumeName(o.Attachment())+" on "+o.Attachment().Node)
	}
	switch {
	case o.Deletion == nil && len(parts) == 0:
		return "not being deleted"
	case o.Deletion == nil:
	case p.inGrace(o):
		parts = append(parts, "inside its grace period for another "+duration.HumanDuration(o.Deletion.Deadline.Sub(p.Clock.Now)))
	default:
		parts = append(parts, "terminating for "+p.since(o.Deletion.Deadline))
	}
	if o.Deletion != nil && len(o.Finalizers) > 0 {
		parts = append(parts, "finalizers "+strings.Join(o.Finalizers, " "))
	}
	return strings.Join(parts, ", ")
}

func (p *pass) deletionEvidence(o *cluster.Object) string {
	return fmt.Sprintf("deletionTimestamp is %s, %s ago", o.Deletion.Deadline.Format(time.RFC3339), p.since(o.Deletion.Deadline))
}

func (p *pass) quote(w *cluster.Warning) string {
	return fmt.Sprintf("event %s (%s, last %s ago): %s", w.Reason, amount.Count(int(w.Count), "time"), p.since(w.Last), w.Message)
}

func keys(objects []*cluster.Object) []string {
	all := make([]string, len(objects))
	for i, o := range objects {
		all[i] = o.Key
	}
	return all
}

// remains is the evidence of what a Namespace or CRD still holds.
func (p *pass) remains(container registry.Ref) []string {
	if container.Resource == registry.Namespaces {
		return p.listed("remains", p.Content(container.Name))
	}
	return p.listed("remains", p.Inside(container))
}
