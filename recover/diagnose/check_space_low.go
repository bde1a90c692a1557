package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var spaceLow = Check{
	Name:             "space-low",
	Subject:          "the largest prefix",
	When:             "etcd has a NOSPACE alarm, or one of its members is over 80% of its quota. A quota that cannot be read is a caveat.",
	Lookalike:        "A flood alone is a note: 5,000 objects of one resource that are over two thirds of all keys, or 10,000 in one namespace that are neither Events nor pods that mostly run.",
	NotesAllowDelete: true,
	run:              (*pass).checkSpace,
}

const floodObjects = 5000

// fill is how much of its quota a database takes. quota is 0 if none is known.
type fill struct {
	who                string
	size, inUse, quota int64
}

func (f fill) share() float64 {
	if f.quota == 0 {
		return 0
	}
	return float64(f.size) / float64(f.quota)
}

func (f fill) nearQuota() bool { return f.quota > 0 && f.size*5 > f.quota*4 }

// fullest goes through all members, as the first to reach its quota stops the writes of all.
func (p *pass) fullest() fill {
	fullest := fill{"etcd", p.Status.Size, p.Status.SizeInUse, p.Status.Quota}
	for _, m := range p.members() {
		if own := (fill{"The member " + m.Name, m.Size, m.SizeInUse, m.Quota}); own.share() > fullest.share() {
			fullest = own
		}
	}
	return fullest
}

type usage struct {
	objects []*cluster.Object
	bytes   int64
}

func (p *pass) checkSpace() []Finding {
	var usages []usage
	for _, resource := range p.Resources() {
		u := usage{objects: p.All(resource)}
		for _, o := range u.objects {
			u.bytes += int64(o.Size)
		}
		usages = append(usages, u)
	}
	slices.SortStableFunc(usages, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	var problem string
	if slices.Contains(p.Status.Alarms, etcdstore.AlarmNoSpace) {
		problem = "etcd has a NOSPACE alarm, and refuses every write."
	} else if f := p.fullest(); f.nearQuota() {
		problem = fmt.Sprintf("%s has used %d%% of its quota of %s.", f.who, f.size*100/f.quota, amount.Size(f.quota))
	}
	switch {
	case problem != "" && len(usages) == 0:
		return []Finding{{Key: DatastoreKey, Summary: problem, Evidence: []string{p.sizeEvidence()}, Fixes: []Fix{p.freeSpaceFix()}}}
	case problem != "":
		return []Finding{p.reportSpace(Problem, problem, usages[0], usages)}
	}
	for _, u := range usages {
		if p.flood(u) != nil {
			return []Finding{p.reportSpace(Note, "One resource floods the cluster.", u, usages)}
		}
	}
	return nil
}

// flood is nil unless a resource has far more objects than is normal. It then lists those of the namespace that has the most.
func (p *pass) flood(u usage) (most []*cluster.Object) {
	if len(u.objects) < floodObjects {
		return nil
	}
	for rest := u.objects; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(o *cluster.Object) bool { return o.Namespace != rest[0].Namespace })
		if n < 0 {
			n = len(rest)
		}
		if n > len(most) {
			most = rest[:n]
		}
		rest = rest[n:]
	}
	// One namespace may well have that many pods, and their Events. A whole cluster may have that many volumes.
	ordinary := (most[0].Resource == registry.Pods && !mostlyFinished(most)) || most[0].Resource == registry.Events || most[0].Namespace == ""
	if len(u.objects)*3 > len(p.Objects())*2 || (len(most) >= 2*floodObjects && !ordinary) {
		return most
	}
	return nil
}

func (p *pass) reportSpace(severity Severity, summary string, culprit usage, usages []usage) Finding {
	sample := culprit.objects[0]
	f := Finding{
		Severity: severity, Key: registry.Dir(sample.Key, sample.Ref),
		Summary:  fmt.Sprintf("%s There are %d %s, of %s.", summary, len(culprit.objects), sample.Resource, amount.Size(culprit.bytes)),
		Evidence: []string{p.sizeEvidence()},
		covers:   func(o *cluster.Object) bool { return o.Resource == sample.Resource },
	}
	for _, u := range usages[:min(len(usages), 3)] {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s: %s, %s", u.objects[0].Resource, amount.Count(len(u.objects), "object"), amount.Size(u.bytes)))
	}
	// Deleting comes first: free-space can only give back the room of what has gone. A bulk delete is offered only for a flood, as
	// the largest resource may simply be the cluster's Secrets.
	const then = " Stop what produces them first, and run free-space afterwards."
	stats := harmlessFix(ViaEtcd, "see what takes the space", "Shows which namespaces and objects take the space. Remove what can go with a bulk delete, then run free-space.", p.Tool+" stats")
	switch flood := p.flood(culprit); {
	case sample.Resource == registry.Events:
		f.Fixes = []Fix{p.removeAllFix("Removes every Event."+then, "event flood", registry.Events, func(*cluster.Object) bool { return true }, "--all", "-A")}
	case flood != nil:
		namespace, flags := flood[0].Namespace, []string{"--all"}
		if namespace != "" {
			flags = append(flags, "-n", namespace)
		}
		f.Fixes = []Fix{stats, p.removeAllFix(fmt.Sprintf("Only if none is needed: removes all %d. To remove fewer, give -l in place of --all.%s", len(flood), then),
			"a flood", sample.Resource, func(o *cluster.Object) bool { return o.Namespace == namespace }, flags...)}
	default:
		f.Fixes = []Fix{stats}
	}
	p.narrowToSurplus(&f, culprit)
	f.Fixes = append(f.Fixes, p.freeSpaceFix())
	return f
}

func (p *pass) sizeEvidence() string {
	f := p.fullest()
	return fmt.Sprintf("the database takes %s, of which %s are not free pages", amount.Size(f.size), amount.Size(f.inUse))
}

func (p *pass) freeSpaceFix() Fix {
	return p.tool("compact and defragment",
		"Drops all history and blocks each member in turn while it defragments. It deletes no object, and has no undo.", "etcd is short of space", "free-space")
}
