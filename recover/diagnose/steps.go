package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
)

// Advice sorts a finding's fixes by what the operator should do with them.
type Advice struct {
	// Required keep data, and come before anything else.
	Required []Fix
	// Next is the gentlest way that moves things on. Its steps are run in order.
	Next []Fix
	// Cancel keeps what was deleted by mistake. InDoubt is set if Next costs data, or an object that is in use,
	// so that the operator must first decide whether the deletion was meant.
	Cancel  []Fix
	InDoubt bool
	// Others are alternatives to Next, gentlest first.
	Others []Fix
}

// Advice picks the next steps.
func (f Finding) Advice() Advice {
	candidates := slices.DeleteFunc(slices.Clone(f.Fixes), func(fix Fix) bool { return fix.Role == Required || fix.Role == Cancel })
	return f.advise(f.nextSteps(candidates))
}

func (f Finding) advise(next []Fix) Advice {
	a := Advice{Next: next}
	for _, fix := range f.Fixes {
		switch {
		case fix.Role == Required:
			a.Required = append(a.Required, fix)
		case fix.Role == Cancel:
			a.Cancel = append(a.Cancel, fix)
		case !slices.ContainsFunc(next, func(step Fix) bool { return step.Command == fix.Command }):
			a.Others = append(a.Others, fix)
		}
	}
	a.InDoubt = len(a.Cancel) > 0 && slices.ContainsFunc(next, func(fix Fix) bool { return fix.CostsData() || fix.outcome().deletesLiveObject })
	return a
}

func (f Finding) nextSteps(fixes []Fix) []Fix {
	if len(fixes) == 0 {
		return nil
	}
	if leading := slices.DeleteFunc(slices.Clone(fixes), func(fix Fix) bool { return !fix.leads }); len(leading) > 0 {
		return leading
	}
	// Pass over the harmless kubectl commands: they show little that was not read from etcd already.
	best, found := firstFix(fixes, func(fix Fix) bool { return fix.Role == Remedy || fix.Via != ViaAPI })
	if !found || f.Severity == Note {
		return []Fix{fixes[0]}
	}
	remedy, hasRemedy := firstFix(fixes, func(fix Fix) bool { return fix.Role == Remedy })
	switch {
	case best.Role == Harmless && hasRemedy && remedy.Via == ViaNode:
		// A node report has shown what to do there.
		return []Fix{remedy}
	case best.Role == Harmless && hasRemedy && (best.Via == ViaEtcd || f.Check == nodeUnreachable.Name):
		// The harmless step saves what the remedy removes, or decides between healing a node and giving it up, so both are shown.
		// For a pod it is shown alone, as what it finds leads to other fixes.
		return []Fix{best, remedy}
	case best.outcome().deletesLiveObject:
		if keeping, found := firstFix(fixes, func(fix Fix) bool { return fix.Role == Remedy && !fix.outcome().deletes }); found {
			return []Fix{keeping}
		}
	case len(best.outcome().removedFinalizers) > 0:
		return finalizerSteps(fixes, best.Via)
	}
	return []Fix{best}
}

func firstFix(fixes []Fix, accept func(Fix) bool) (Fix, bool) {
	if i := slices.IndexFunc(fixes, accept); i >= 0 {
		return fixes[i], true
	}
	return Fix{}, false
}

// finalizerSteps are the fixes that remove a finalizer. All are needed, in the order given, as each patch names its finalizer by position.
func finalizerSteps(fixes []Fix, via Via) []Fix {
	return slices.DeleteFunc(slices.Clone(fixes), func(fix Fix) bool { return fix.Via != via || len(fix.outcome().removedFinalizers) == 0 })
}

// CostsData reports whether the fix, run without the required step, destroys data or puts it at risk.
func (fix Fix) CostsData() bool { return fix.outcome().harm > 0 }

// outcome is empty for a fix that was read from JSON, or made outside this package, without one.
func (fix Fix) outcome() *Outcome { return cmp.Or(fix.Outcome, &Outcome{}) }

// OwnFinalizers are those that will still hold the object when all that blocks it has gone, unless their controller runs.
func (f Finding) OwnFinalizers() (names []string) {
	for _, fix := range finalizerSteps(f.Fixes, ViaAPI) {
		names = append(names, fix.outcome().removedFinalizers...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return finalizer.OfControllerManager(name) || name == finalizer.DefinitionCleanup
	})
}

// Cause is one thing to fix, with what it holds up and the advice for it.
type Cause struct {
	Group
	Advice
	// Behind is set on a symptom that also has [Finding.OwnFinalizers]. Its turn comes after what blocks it.
	Behind bool
}

// Causes lists the root causes, and then the finalizers that wait behind them.
func (r Report) Causes() (causes []Cause) {
	for _, group := range r.Groups() {
		causes = append(causes, Cause{Group: group, Advice: group.Cause.Advice()})
	}
	_, depth := r.Graph()
	for i, f := range r.Findings {
		if depth[i] == 0 || f.Severity == Note {
			continue
		}
		if own := f.OwnFinalizers(); len(own) > 0 {
			steps := slices.DeleteFunc(finalizerSteps(f.Fixes, ViaAPI), func(fix Fix) bool {
				return !slices.ContainsFunc(fix.outcome().removedFinalizers, func(name string) bool { return slices.Contains(own, name) })
			})
			causes = append(causes, Cause{Group: Group{Cause: f}, Advice: f.advise(steps), Behind: true})
		}
	}
	return causes
}

// Graph gives, for each finding, the positions of those that block it, and the steps to its furthest root cause.
func (r Report) Graph() (blockers [][]int, depth []int) {
	blockers = causesOf(r.Findings)
	return blockers, depths(blockers)
}
