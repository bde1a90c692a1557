package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var volumeStuck = Check{
	Name:      "volume-stuck",
	Subject:   "the PV or PVC",
	When:      "It is stuck. The finding says who still uses it.",
	Lookalike: "A claim that only waits for a pod inside its grace period is a note.",
	run: func(p *pass) []Finding {
		return each(slices.Concat(p.All(registry.Claims), p.All(registry.Volumes)), p.checkVolume)
	},
}

func (p *pass) checkVolume(o *cluster.Object) *Finding {
	if !p.stuck(o) {
		return nil
	}
	f, holders := p.stuckFinding(o)
	pv := o
	var pods []*cluster.Object
	if o.Resource == registry.Claims {
		pv = p.VolumeOf(o)
		pods = p.PodsUsing(o.Ref)
	} else if claim := p.ClaimOf(o); claim != nil {
		pods = p.PodsUsing(claim.Ref)
		f.Evidence = append(f.Evidence, p.listed("bound to", []*cluster.Object{claim})...)
	}
	f.Evidence = append(f.Evidence, p.listed("used by", pods)...)
	if o.Resource == registry.Volumes && len(pods) > 0 {
		f.Summary += " It is in use by " + p.Some(pods) + "."
	}
	if pv.Volume() != nil && pv.Volume().Reclaimable() {
		f.endangered = []*cluster.Object{pv}
		f.Evidence = append(f.Evidence, p.listed("data is destroyed when the claim goes", f.endangered)...)
	}
	if f.Severity == Note {
		return f
	}
	if len(holders) == 0 {
		f.Fixes = append(f.Fixes, p.removeFix("Removes it from etcd without its finalizers' clean-up, and keeps the disk.", "stuck terminating", o.Key, "--retain-volumes"))
	}
	return f
}
