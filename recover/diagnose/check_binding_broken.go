package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var bindingBroken = Check{
	Name:      "binding-broken",
	Subject:   "the PVC",
	When:      "It names a PV that is gone, or that is held for another claim or another UID.",
	Lookalike: "A claim that is still waiting for a volume, and a volume that is reserved for it by name.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Claims), p.checkBinding) },
}

func (p *pass) checkBinding(o *cluster.Object) *Finding {
	claim := o.Claim()
	if claim == nil || claim.Volume == "" {
		return nil
	}
	key := p.Key(cluster.VolumeRef(claim.Volume))
	pv := p.Get(key)
	volume := pv.Volume()
	if pv != nil && (volume == nil || volume.Claim == registry.Ref{} || volume.HeldFor(o)) {
		return nil
	}
	f := &Finding{Evidence: []string{fmt.Sprintf("the claim has UID %s, names the volume %s, and is %s", o.UID, claim.Volume, p.state(o))}}
	switch {
	case pv == nil:
		f.Summary = fmt.Sprintf("It names the volume %s, which is gone.", claim.Volume)
		f.Evidence = append(f.Evidence, "there is no key "+key)
		f.Fixes = p.restoreFixes(key)
	case volume.Claim == o.Ref:
		f.Summary = fmt.Sprintf("Its volume %s is held for an earlier claim of the same name.", claim.Volume)
		f.Fixes = []Fix{p.mergePatch("free "+p.Name(key)+" for this claim", "Lets this claim bind the volume, and so read the earlier claim's data. It also sets the reclaim policy to Retain, so that the data is kept.", key,
			`{"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":null,"resourceVersion":null}}}`)}
	default:
		f.Summary = fmt.Sprintf("Its volume %s is held for another claim, %s.", claim.Volume, volume.Claim.Path())
	}
	if volume != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("the volume's claimRef is %s with UID %s", volume.Claim.Path(), volume.ClaimUID))
	}
	f.Evidence = append(f.Evidence, p.listed("used by", p.PodsUsing(o.Ref))...)
	f.Fixes = append([]Fix{p.describeFix("Shows its events and its pods.", o)},
		append(f.Fixes, p.kubectlDelete("Gives the claim up. No disk is touched, but a claim made in its place starts empty.", o.Key))...)
	return f
}
