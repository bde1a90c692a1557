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
		pv, pods = p.VolumeOf(o), p.PodsUsing(o.Ref)
	} else if claim := p.ClaimOf(o); claim != nil {
		pods = p.PodsUsing(claim.Ref)
		f.Evidence = append(f.Evidence, p.listed("bound to", []*cluster.Object{claim})...)
	}
	f.Evidence = append(f.Evidence, p.listed("used by", pods)...)
	if o.Resource == registry.Volumes && len(pods) > 0 {
		f.Summary += " It is in use by " + p.Some(pods) + "."
	}
	atStake := pv.Volume() != nil && pv.Volume().Reclaimable()
	if atStake {
		f.Evidence = append(f.Evidence, p.listed("data is destroyed when the claim goes", []*cluster.Object{pv})...)
		f.Fixes = slices.Insert(f.Fixes, 0, p.mergePatch("None. Keeps the disk and its data, however the deletion ends.",
			pv.Key, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`))
	}
	if f.Severity == Note {
		return f
	}
	for _, holder := range holders {
		if holder.Deletion == nil && (holder.Resource == registry.Pods || holder.Resource == registry.Claims) {
			f.Fixes = append(f.Fixes, p.releaseFix(holder, atStake))
		}
	}
	f.Fixes = append(f.Fixes, p.cancelFix(o))
	if len(holders) == 0 {
		f.Fixes = append(f.Fixes, p.toolOn("Removes it from etcd without its finalizers' clean-up, and keeps the disk.", "stuck terminating", "delete", o.Key, "--retain-volumes"))
	}
	return f
}

func (p *pass) releaseFix(holder *cluster.Object, atStake bool) Fix {
	risk := "Only if the deletion was meant: the workload loses the volume."
	if atStake {
		risk += " Unless the reclaim policy is Retain by then, the data is destroyed."
	}
	return p.kubectlDelete(risk, holder.Key)
}
