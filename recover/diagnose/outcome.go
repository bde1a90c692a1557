package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// listedEffects bounds each kind in a fix's effects. A dry run, or explain --if-deleted, has them all.
const listedEffects = 500

// offeredCancels bounds the deletions that one finding offers to cancel.
const offeredCancels = 3

// Along a chain of owners each object's fixes touch all the others, so forecasting them all would be quadratic. Forecasts
// share a budget of objects that grows with the cluster. Once that is spent, only small ones are still made.
const (
	baseBudget      = 100_000
	budgetPerObject = 20
	smallForecast   = 50
)

// harm is the worst that a fix does to data.
type harm int

const (
	risksData harm = iota + 1
	destroysData
)

// completeFixes forecasts every fix, adds the steps that keep data, and ranks them all.
func (p *pass) completeFixes(findings []Finding) {
	for i := range findings {
		f := &findings[i]
		if p.NoFixes {
			f.Fixes = []Fix{}
			continue
		}
		// The budget does not apply to a finding on a prefix or a missing key: it is in no chain of owners, and explain may not accept it.
		if f.Key != p.subject && p.Get(f.Key) != nil && !p.forecastWithinBudget(f.Fixes) {
			f.Fixes = append(slices.DeleteFunc(f.Fixes, func(fix Fix) bool { return fix.Role == Remedy || fix.Role == Cancel }), p.explainFix(f.Key))
		}
		endangered, cancellable := f.endangered, []*cluster.Object(nil)
		for j, fix := range f.Fixes {
			f.Fixes[j] = p.withForecast(fix)
			endangered = append(endangered, f.Fixes[j].endangered...)
			cancellable = append(cancellable, f.Fixes[j].cancellable...)
		}
		cancellable = distinct(cancellable)
		for _, o := range cancellable[:min(len(cancellable), offeredCancels)] {
			for _, fix := range p.cancelFixes(o) {
				fix = p.withForecast(fix)
				f.Fixes = append(f.Fixes, fix)
				endangered = append(endangered, fix.endangered...)
			}
		}
		f.Fixes = gentlestFirst(append(f.Fixes, p.retainFixes(distinct(endangered))...))
	}
}

// forecastWithinBudget makes the forecasts that some fixes lack, and reports false if one of them is too large.
func (p *pass) forecastWithinBudget(fixes []Fix) bool {
	for _, fix := range fixes {
		if fix.change == nil || p.outcomes[fix.Command] != nil {
			continue
		}
		change := fix.change()
		f := p.model.RunWithin(change, max(p.budget, smallForecast))
		if f == nil {
			p.budget = 0
			return false
		}
		p.budget -= f.Touched
		p.outcomes[fix.Command] = p.summarise(change, f)
		p.outcomes[fix.Command].MoreEffects += fix.MoreEffects
	}
	return true
}

// explainFix replaces the remedies that were not forecast. A remedy is never offered without its forecast, as it might need a required step.
func (p *pass) explainFix(key string) Fix {
	return harmlessFix(ViaEtcd, "explain "+p.Name(key), "Shows its fixes. They are left out here, as too many fixes reach too far to forecast them all at once.",
		p.explainCommand(key))
}

// withForecast gives a fix its effects, and adds to its risk the data that it would destroy.
func (p *pass) withForecast(fix Fix) Fix {
	if p.outcomes[fix.Command] == nil {
		p.outcomes[fix.Command] = p.outcome(fix.change)
		p.outcomes[fix.Command].MoreEffects += fix.MoreEffects
	}
	fix.Outcome = p.outcomes[fix.Command]
	fix.Risk += fix.dangers
	return fix
}

func (p *pass) outcome(describe func() forecast.Change) *Outcome {
	if describe == nil {
		return &Outcome{Effects: []forecast.Effect{}}
	}
	change := describe()
	return p.summarise(change, p.model.Run(change))
}

// outcomeOf notes what a change does by itself, before any controller reacts.
func outcomeOf(change forecast.Change) *Outcome {
	out := &Outcome{deletes: change.Sweep}
	for _, r := range change.Requests {
		out.deletes = out.deletes || r.Verb == forecast.Delete || r.Verb == forecast.Force
		out.deletesLiveObject = out.deletesLiveObject || (r.Verb == forecast.Delete && r.Object != nil && r.Object.Deletion == nil)
		if r.Verb == forecast.RemoveFinalizer {
			out.removedFinalizers = append(out.removedFinalizers, r.Finalizer)
		}
	}
	return out
}

func (p *pass) summarise(change forecast.Change, f *forecast.Forecast) *Outcome {
	out := outcomeOf(change)
	out.Effects, out.MoreEffects = f.SomeEffects(listedEffects)
	p.addLosses(out, f)
	var now, later []*cluster.Object
	for _, d := range f.Departures {
		switch {
		case d.Cause == nil || !d.IsNews():
		case d.Later:
			later = append(later, d.Object)
		default:
			now = append(now, d.Object)
		}
	}
	if len(now) > 0 {
		out.Summary = append(out.Summary, "It takes along "+p.Some(now)+".")
	}
	if len(later) > 0 {
		out.Summary = append(out.Summary, "It may later take along "+p.Some(later)+".")
	}
	for _, remark := range f.Remarks() {
		switch kind := remark.Kind; {
		case kind == forecast.TwoWriters:
			out.dangers += " " + remark.Text
		case kind == forecast.Refused || kind == forecast.Leaked || kind == forecast.Unknown || (kind == forecast.Recreated && !remark.Irreversible):
			out.Summary = append(out.Summary, remark.Text)
		}
	}
	return out
}

func (p *pass) addLosses(out *Outcome, f *forecast.Forecast) {
	var destroyed, atRisk []*cluster.Object
	for _, release := range f.Releases {
		switch release.Loss.Kind {
		case forecast.DataDestroyed:
			destroyed = append(destroyed, release.Volume)
		case forecast.DataAtRisk:
			atRisk = append(atRisk, release.Volume)
		default:
			continue
		}
		for _, o := range []*cluster.Object{release.Root, release.Claim} {
			if len(out.cancellable) < offeredCancels {
				o = p.deletionToCancel(o)
				if o != nil && !slices.Contains(out.cancellable, o) {
					out.cancellable = append(out.cancellable, o)
				}
			}
		}
	}
	if len(destroyed) > 0 {
		out.dangers += " Without the required step, it destroys the data on " + p.Some(destroyed) + "."
	}
	if len(atRisk) > 0 {
		out.harm = risksData
		out.dangers += " Without the required step, it may lead to the loss of the data on " + p.Some(atRisk) + "."
	}
	out.endangered = slices.Concat(destroyed, atRisk)
	if len(destroyed) > 0 {
		out.harm = destroysData
	}
}

// retainFixes keep the data on volumes and snapshots, however their deletion ends.
func (p *pass) retainFixes(endangered []*cluster.Object) (fixes []Fix) {
	for _, kind := range []struct {
		resource registry.Resource
		field    string
	}{{registry.Volumes, "persistentVolumeReclaimPolicy"}, {cluster.SnapshotContents, "deletionPolicy"}, {cluster.GroupSnapshotContents, "deletionPolicy"}} {
		objects := cluster.Where(endangered, func(o *cluster.Object) bool { return o.Resource == kind.resource })
		if len(objects) == 0 {
			continue
		}
		words := []string{"patch"}
		for _, o := range objects {
			words = append(words, p.Words(o.Key)...)
		}
		fixes = append(fixes, Fix{
			Via: ViaAPI, Role: Required, Action: "keep the data on " + p.Some(objects), Risk: "None. Keeps the data, however the deletion ends.",
			Command: p.kubectl(append(words, "--type=merge", "-p", `{"spec":{"`+kind.field+`":"Retain"}}`)...), Outcome: p.outcome(nil),
		})
	}
	return fixes
}

// gentlestFirst drops repeated commands, and sorts the fixes: required and urgent steps, then those that change nothing, then remedies,
// then all that goes through etcd, and last what keeps no backup. Within each of these, a fix that costs no data comes first. Otherwise the order is kept.
func gentlestFirst(fixes []Fix) []Fix {
	ordered, seen := []Fix{}, map[string]bool{}
	for _, fix := range fixes {
		if !seen[fix.Command] {
			ordered = append(ordered, fix)
			seen[fix.Command] = true
		}
	}
	slices.SortStableFunc(ordered, func(a, b Fix) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.harm, b.harm)) })
	return ordered
}

func rank(fix Fix) int {
	switch {
	case fix.Role == Required:
		return -1
	case fix.urgent:
		return 0
	case fix.lastResort:
		return 5
	case fix.Via != ViaEtcd && fix.Role == Harmless:
		return 1
	case fix.Via != ViaEtcd:
		return 2
	case fix.Role == Cancel:
		return 3
	}
	return 4
}
