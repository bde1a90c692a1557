package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var releaseUninstalling = Check{
	Name:    "release-uninstalling",
	Subject: "Helm's Secret or ConfigMap",
	When: "The newest record of a Helm release has said `uninstalling` for over an hour. Some of its objects may be gone, and Helm refuses to upgrade it: " +
		"\"has no deployed releases\". See [the runbook](runbooks/uninstalled-release.md).",
	Lookalike: "Between `--stuck-after` and an hour it is a note, as Helm may still be waiting for a hook. A release that was uninstalled with `--keep-history`.",
	run:       (*pass).checkUninstalls,
}

func (p *pass) checkUninstalls() []Finding {
	type release struct{ namespace, name string }
	records := cluster.Where(slices.Concat(p.All(registry.Secrets), p.All(registry.ConfigMaps)), func(o *cluster.Object) bool { return o.Release() != nil })
	newest := map[release]int{}
	for _, o := range records {
		id := release{o.Namespace, o.Release().Name}
		newest[id] = max(newest[id], o.Release().Revision)
	}
	return each(records, func(o *cluster.Object) *Finding {
		r := o.Release()
		isNewest := r.Revision == newest[release{o.Namespace, r.Name}]
		age := p.Clock.Now.Sub(r.Modified)
		if !isNewest || r.Status != "uninstalling" || age <= p.StuckAfter || o.Deletion != nil {
			return nil
		}
		f := &Finding{
			Summary:  fmt.Sprintf("The Helm release %s has been uninstalling for %s, which blocks every upgrade of it.", r.Name, p.since(r.Modified)),
			Evidence: []string{fmt.Sprintf("it records revision %d, the newest", r.Revision)},
			Fixes:    p.uninstallFixes(o),
		}
		if age <= longestHelmRun {
			f.Severity = Note
			f.Summary += " Helm may still be at work."
		}
		return f
	})
}

func (p *pass) uninstallFixes(record *cluster.Object) []Fix {
	const unlessRunning = "Only if no helm is still working on it. "
	name := record.Release().Name
	undelete := slices.Concat([]string{"undelete"}, shell.Flag("--release", name), []string{"-n", record.Namespace, "--overwrite"})
	return []Fix{
		p.tool("bring the release back", unlessRunning+"Puts back the record and what the uninstall has deleted, if etcd's history, its WAL or a backup still has them.",
			"uninstalled by mistake", undelete...),
		remedy(ViaAPI, "finish the uninstall", unlessRunning+"Deletes the rest of its objects, with any claims among them, and its history.",
			shell.Join("helm", "uninstall", "-n", record.Namespace, "--", name)),
	}
}
