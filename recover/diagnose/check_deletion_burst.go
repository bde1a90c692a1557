package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// DeletionBurst names the note that many objects have just gone. A cluster that has lost them has nothing stuck, and is not well.
const DeletionBurst CheckName = "deletion-burst"

var deletionBurst = Check{
	Name:    DeletionBurst,
	Subject: "the cluster's prefix, as a note",
	When: "In the last 15 minutes, as far as etcd's own history reaches, a Namespace or CRD went with its content, or ten objects without an owner did, " +
		"and they have not come back.",
	Lookalike: "Pods, Events, Jobs and the rest of what Kubernetes makes and retires by itself are not counted.",
	run:       (*pass).checkBurst,
}

func (p *pass) checkBurst() []Finding {
	b := p.Burst
	if b == nil {
		return nil
	}
	f := Finding{Severity: Note, Key: p.Store.Layout.Prefixes()[0] + "/", about: noObject, namespaces: map[string]bool{}}
	for _, o := range b.Gone {
		if o.Resource == registry.Namespaces {
			f.namespaces[o.Name] = true
		} else if o.Namespace != "" {
			f.namespaces[o.Namespace] = true
		}
	}
	when, words := fmt.Sprintf("since revision %d", b.After), []string{"timeline", "--deleted"}
	if !b.Since.IsZero() {
		when = "since " + b.Since.Format(time.RFC3339) + ", " + p.since(b.Since) + " ago"
		// A deletion begins some time before its object goes.
		words = append(words, "--since", b.Since.Add(-time.Minute).Format(time.RFC3339))
	}
	f.Summary = fmt.Sprintf("At least %s have been deleted %s%s: %s.", amount.Count(len(b.Gone), "object"), when, inNamespaces(f.namespaces), cluster.Tally(b.Gone))
	f.Evidence = []string{"gone: " + p.Some(b.Gone)}
	f.Fixes = []Fix{harmlessFix(ViaEtcd, "see what was deleted",
		"Shows what went and when, and how to bring it back. If it was a mistake, be quick: etcd drops its history within minutes, and its WAL within hours.",
		p.Look+" "+shell.Join(words...))}
	return []Finding{f}
}

func inNamespaces(set map[string]bool) string {
	switch names := slices.Sorted(maps.Keys(set)); {
	case len(names) == 0:
		return ""
	case len(names) > 3:
		return ", in " + amount.Count(len(names), "namespace")
	default:
		return ", in " + strings.Join(names, " and ")
	}
}

// Burst is the finding of [DeletionBurst], or nil.
func (r Report) Burst() *Finding {
	if i := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Check == DeletionBurst }); i >= 0 {
		return &r.Findings[i]
	}
	return nil
}
