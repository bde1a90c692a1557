package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var spaceLow = Check{
	Name:             "space-low",
	Subject:          "the largest prefix",
	When:             "etcd has a NOSPACE alarm, or is over 80% of its quota. Only a running etcd 3.6 or later tells its quota.",
	Lookalike:        "A flood of one resource alone (5,000 objects or more, and over two thirds of all keys) is a note.",
	NotesAllowDelete: true,
	run:              (*pass).checkSpace,
}

const floodObjects = 5000

func nearQuota(status etcdstore.Status) bool {
	return status.Quota > 0 && status.Size*5 > status.Quota*4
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
	if len(usages) == 0 {
		return nil
	}
	slices.SortStableFunc(usages, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	status := p.Status
	switch {
	case slices.Contains(status.Alarms, etcdstore.AlarmNoSpace):
		return []Finding{p.reportSpace(Problem, "etcd has a NOSPACE alarm, and refuses every write.", usages[0], usages)}
	case nearQuota(status):
		summary := fmt.Sprintf("etcd has used %d%% of its quota of %s.", status.Size*100/status.Quota, size(status.Quota))
		return []Finding{p.reportSpace(Problem, summary, usages[0], usages)}
	}
	for _, u := range usages {
		if n := len(u.objects); n >= floodObjects && n*3 > len(p.Objects())*2 {
			return []Finding{p.reportSpace(Note, "One resource has most of the keys.", u, usages)}
		}
	}
	return nil
}

func (p *pass) reportSpace(severity Severity, summary string, culprit usage, usages []usage) Finding {
	sample := culprit.objects[0]
	f := Finding{
		Severity: severity, Key: registry.Dir(sample.Key, sample.Ref),
		Summary:  fmt.Sprintf("%s There are %d %s, of %s.", summary, len(culprit.objects), sample.Resource, size(culprit.bytes)),
		Evidence: []string{fmt.Sprintf("the database takes %s, of which %s are not free pages", size(p.Status.Size), size(p.Status.SizeInUse))},
		Fixes: []Fix{p.tool("compact and defragment", "Drops all history and blocks each member in turn while it defragments. It deletes no object, and has no undo.",
			"etcd is short of space", "free-space")},
		covers: func(o *cluster.Object) bool { return o.Resource == sample.Resource },
	}
	for _, u := range usages[:min(len(usages), 3)] {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s: %s, %s", u.objects[0].Resource, count(len(u.objects), "object"), size(u.bytes)))
	}
	// Nothing else is safe to offer wholesale: the largest resource may be the cluster's Secrets.
	if sample.Resource == registry.Events {
		f.Fixes = append(f.Fixes, p.removeAllFix("Removes every Event. Stop what produces them, and run free-space afterwards.", "event flood",
			registry.Events, func(*cluster.Object) bool { return true }, "--all", "-A"))
	} else {
		f.Fixes = append(f.Fixes, look(ViaEtcd, "see what takes the space",
			"Shows which namespaces and objects take the space. Remove what can go with a bulk delete, then run free-space.", p.Tool+" stats"))
	}
	return f
}
