package recover

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// unwritten lists the keys of a saved plan that neither the current plan changes, nor the operation has changed.
func (p *planner) unwritten() (skips []plan.Skip) {
	if p.heldTo == nil {
		return nil
	}
	planned := sets.New(keysOf(p.plan.Changes())...)
	reasons := map[string]string{}
	for _, skip := range p.plan.Skipped {
		reasons[skip.Key] = skip.Why
	}
	for _, approved := range p.heldTo.Keys {
		if !planned.Has(approved.Key) && p.progress.Applied[approved.Key] == 0 {
			skips = append(skips, plan.Skip{Key: approved.Key, Why: cmp.Or(reasons[approved.Key], p.whyUnwritten(approved))})
		}
	}
	return skips
}

func (p *planner) whyUnwritten(approved plan.ApprovedKey) string {
	exists := p.index.Get(approved.Key) != nil
	switch {
	case approved.Action == backup.Create && exists:
		return "it exists already"
	case approved.Action == backup.Create:
		return "it is still missing, and the plan no longer finds a copy to bring back"
	case !exists:
		return "it is gone already"
	}
	return "the request no longer calls for its " + string(approved.Action)
}

// checkSomethingRemains refuses a saved plan that would do nothing while an object that it was to bring back is still missing.
// That must not pass for "nothing to do".
func (p *planner) checkSomethingRemains() error {
	if len(p.plan.Stages) > 0 || p.progress.Started() {
		return nil
	}
	skipped := sets.New[string]()
	for _, skip := range p.plan.Skipped {
		skipped.Insert(skip.Key)
	}
	for _, approved := range p.heldTo.Keys {
		if approved.Action == backup.Create && p.index.Get(approved.Key) == nil && !skipped.Has(approved.Key) {
			return refusef("%w: it no longer finds a copy of %s", plan.ErrStale, p.index.Name(approved.Key))
		}
	}
	return nil
}
