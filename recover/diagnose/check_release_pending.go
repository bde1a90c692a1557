package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var releasePending = Check{
	Name:      "release-pending",
	Subject:   "Helm's Secret or ConfigMap",
	When:      "The newest record of a Helm release has been pending for over an hour. Helm refuses every upgrade of it: \"another operation is in progress\".",
	Lookalike: "Between `--stuck-after` and an hour it is a note, as Helm may still be waiting. A pending record with a newer one.",
	run:       (*pass).checkReleases,
}

// longestHelmRun is longer than the timeouts that Helm is usually given.
const longestHelmRun = time.Hour

func (p *pass) checkReleases() []Finding {
	type release struct{ namespace, name string }
	records := cluster.Where(slices.Concat(p.All(registry.Secrets), p.All(registry.ConfigMaps)), func(o *cluster.Object) bool { return o.Release() != nil })
	newest, deployed := map[release]int{}, map[release]int{}
	for _, o := range records {
		r, id := o.Release(), release{o.Namespace, o.Release().Name}
		newest[id] = max(newest[id], r.Revision)
		if r.Status == "deployed" {
			deployed[id] = max(deployed[id], r.Revision)
		}
	}
	return each(records, func(o *cluster.Object) *Finding {
		r, id, age := o.Release(), release{o.Namespace, o.Release().Name}, p.Clock.Now.Sub(o.Created())
		if r.Revision != newest[id] || !strings.HasPrefix(r.Status, "pending-") || age <= p.StuckAfter || o.Deletion != nil {
			return nil
		}
		f := &Finding{
			Summary:  fmt.Sprintf("The Helm release %s has been %s for %s, which blocks every upgrade of it.", r.Name, r.Status, p.since(o.Created())),
			Evidence: []string{fmt.Sprintf("it records revision %d, the newest", r.Revision)},
		}
		if age <= longestHelmRun {
			f.Severity, f.Summary = Note, f.Summary+" Helm may still be at work."
		}
		const unlessRunning = "Only if no helm is still working on it. "
		if good := deployed[id]; good > 0 {
			f.Fixes = []Fix{remedy(ViaAPI, "roll the release back", unlessRunning+"Changes its objects back to the last revision that was deployed, and deletes those that are new since.",
				shell.Join("helm", "rollback", "-n", o.Namespace, "--", r.Name, strconv.Itoa(good)))}
		}
		f.Fixes = append(f.Fixes, p.kubectlDelete(unlessRunning+"Helm forgets this revision. What it had already changed stays as it is, until the next upgrade.", o.Key))
		return f
	})
}
