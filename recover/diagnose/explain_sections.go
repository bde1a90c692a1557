package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

func (p *pass) sections(o *cluster.Object, subject cluster.CloseUp) []Section {
	ref, _ := p.Store.Layout.Parse(subject.Key)
	remains := Section{"What is in it", p.inventory(ref)}
	if o == nil || o.Opaque() {
		return []Section{remains}
	}
	managers := subject.Managers
	if o.Deletion != nil {
		managers = o.Deletion.Managers // an unreadable value has them from its last good revision
	}
	finalizers := Section{"Finalizers", describeFinalizers(o.Finalizers, managers)}
	if state := o.NamespaceState(); state != nil {
		finalizers.Lines = append(finalizers.Lines, describeFinalizers(state.Finalizers, nil)...)
	}
	for _, holder := range p.holders(o) {
		if holder.Deletion == nil {
			continue
		}
		for _, line := range describeFinalizers(holder.Finalizers, holder.Deletion.Managers) {
			if !slices.Contains(finalizers.Lines, line) {
				finalizers.Lines = append(finalizers.Lines, line)
			}
		}
	}
	owners := Section{"Owners", p.ownerLines(o)}
	switch pod := subject.Pod; {
	case pod != nil:
		return []Section{
			{"Life", p.podLife(o, pod)}, {"Traffic", p.podTraffic(o)}, {"What holds it", p.podHoldLines(o, pod)}, finalizers, owners,
			{"Volumes", p.podVolumes(o)}, {"A forced delete", []string{p.withForecast(p.forceFix(o)).Risk}},
		}
	case o.Resource == registry.Claims:
		return []Section{finalizers, owners, {"Volumes", append(p.claimLines(o), p.listed("used by", p.PodsUsing(o.Ref))...)}}
	case o.Resource == registry.Volumes:
		lines := p.volumeLines(o)
		if claim := p.ClaimOf(o); claim != nil {
			lines = append(p.claimLines(claim), p.listed("used by", p.PodsUsing(claim.Ref))...)
		}
		return []Section{finalizers, owners, {"Volumes", lines}}
	case o.Resource == registry.Nodes:
		lines := slices.Concat([]string{p.nodeEvidence(o.Name)}, p.listed("pod", p.PodsOn(o.Name)), p.listed("volume", p.AttachmentsOn(o.Name)))
		return []Section{finalizers, owners, {"Node", lines}}
	}
	return []Section{finalizers, owners, remains}
}

// inventory lists all of a namespace or CRD, whatever `kubectl get all` would show.
func (p *pass) inventory(ref registry.Ref) (lines []string) {
	events := 0
	for _, o := range p.Inside(ref) {
		if o.Resource == registry.Events && o.Fault == nil {
			events++
		} else {
			lines = append(lines, fmt.Sprintf("%s (%s)", p.Name(o.Key), p.state(o)))
		}
	}
	if events > 0 {
		lines = append(lines, amount.Count(events, "Event")+", which expire by themselves")
	}
	return lines
}

func (p *pass) ownerLines(o *cluster.Object) (lines []string) {
	for _, owner := range o.Owners {
		if _, gone := p.Owner(o, owner); gone {
			lines = append(lines, p.missingOwnerEvidence(o, owner))
		}
	}
	chain, at := p.OwnerChain(o), o
	var direct *cluster.Object
	for i, owner := range chain {
		state := "not kept in this etcd"
		if at, _ = p.Owner(at, owner); at != nil {
			state = p.state(at)
		}
		if i == 0 {
			direct = at
		}
		lines = append(lines, fmt.Sprintf("owned by %s %s (%s)", owner.Kind, owner.Name, state))
	}
	if len(chain) == 0 || !chain[0].Controller || (direct != nil && direct.Deletion != nil) || (o.Pod() != nil && o.Pod().Finished()) {
		return lines
	}
	if top := chain[len(chain)-1]; top.Kind == "Node" && o.Resource == registry.Pods {
		return append(lines, "it mirrors a static pod, so deleting it only brings it back: remove its manifest on "+top.Name)
	} else if at != o {
		return append(lines, fmt.Sprintf("deleting it only brings it back: to be rid of it, delete or scale down the top owner, %s %s", top.Kind, top.Name))
	}
	return lines
}
