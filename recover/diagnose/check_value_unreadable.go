package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var valueUnreadable = Check{
	Name:      "value-unreadable",
	Subject:   "the key",
	When:      "The API server could not decode it, at any depth, which fails every list that includes it. The finding names the last good revision.",
	Lookalike: "An encrypted value, and a kind, version or field that this build does not know. Damage that still decodes, such as a changed letter, cannot be seen.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.checkReadable) },
}

func (p *pass) checkReadable(o *cluster.Object) *Finding {
	if !o.Is(cluster.Unreadable) {
		return nil
	}
	f := &Finding{
		Summary:  fmt.Sprintf("The value cannot be decoded, so every list of %s that includes it fails.", o.Resource),
		Evidence: []string{fmt.Sprintf("%s written at revision %d: %v", amount.Count(o.Size-len(o.Key), "byte"), o.ModRevision, o.Fault.Err)},
	}
	risk := "Removes the key, and any dependents. Its bytes stay in the backup, and the object can then be created again or restored from a snapshot."
	if content := p.Inside(o.Ref); len(content) > 0 {
		risk = fmt.Sprintf("Removes it with the %s in it. To keep those, restore it from a snapshot instead.", amount.Count(len(content), "object"))
	}
	if good := o.Fault.LastGood; good != 0 {
		f.Summary += fmt.Sprintf(" It was last good at revision %d.", good)
		f.Evidence = append(f.Evidence, fmt.Sprintf("its last good revision is %d", good))
		f.Fixes = []Fix{p.restoreFix("Puts back the last good value.", "unreadable", o.Key, good).requesting(forecast.Lift, o)}
	} else {
		f.Evidence = append(f.Evidence, "no good revision of it is left in the kept history")
	}
	f.Fixes = append(f.Fixes, p.removeFix(risk, "unreadable", o.Key))
	f.Fixes = append(f.Fixes, p.unsafeDeleteFixes(o)...)
	return f
}
