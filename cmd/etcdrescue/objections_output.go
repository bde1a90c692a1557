package main

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// describeObjections gives the first few of each guard, so that many from one guard never hide another guard's.
func describeObjections(objections []plan.Objection) (lines []string) {
	for _, guard := range plan.Guards() {
		var own []string
		for _, o := range objections {
			if o.Guard == guard {
				own = append(own, fmt.Sprintf("%s: %s.", guard, o.Summary))
			}
		}
		lines = append(lines, cut(own, shownObjections)...)
	}
	return lines
}

// printObjections ends with the flags that lift the objections. The safest comes first, as that is the one most likely to be pasted.
func (s *session) printObjections(objections []plan.Objection) {
	if len(objections) == 0 {
		return
	}
	s.printAs(toneHeading, "Objections:")
	for _, line := range describeObjections(objections) {
		s.printWrappedAs(toneCaution, "  - ", "    ", line)
	}
	s.printf("")
	if s.approval() != nil {
		return // apply takes none of these flags
	}
	var safe []string
	liftable := map[plan.Guard][]plan.Objection{}
	for _, o := range objections {
		if o.Safe != "" && !slices.Contains(safe, o.Safe) {
			safe = append(safe, o.Safe)
		}
		if !o.Firm {
			liftable[o.Guard] = append(liftable[o.Guard], o)
		}
	}
	for _, flag := range safe {
		s.printProseAs(toneSafe, "To go on and keep the data, add:")
		s.printCommand("  ", flag)
	}
	for _, skipping := range []bool{true, false} {
		for _, guard := range plan.Guards() {
			if own := liftable[guard]; len(own) > 0 && onlySkips(own) == skipping {
				s.printAcceptance(own)
			}
		}
	}
	if len(safe)+len(liftable) > 0 {
		s.printf("")
	}
}

func onlySkips(objections []plan.Objection) bool {
	return !slices.ContainsFunc(objections, func(o plan.Objection) bool { return !o.Skips })
}

// printAcceptance prints the --accept that lifts these objections, which all come from one guard.
func (s *session) printAcceptance(objections []plan.Objection) {
	guard := objections[0].Guard
	them, scope, value := "it", "", string(guard)+"="+objections[0].Key
	if len(objections) > 1 {
		them, scope, value = "them", fmt.Sprintf(" (for all %d; with =KEY it is for one)", len(objections)), string(guard)
	}
	switch {
	case onlySkips(objections):
		s.printProse("To skip %s and do the rest, add%s:", them, scope)
	case guard == plan.VolumeReclaim:
		s.printProseAs(toneDanger, "Only to give up that data for good, add%s:", scope)
	default:
		s.printProseAs(toneCaution, "Only if you accept what %s says, add%s:", guard, scope)
	}
	s.printCommand("  ", shell.Join("--accept", value))
}

// kubectlIsSafe is false if the same change through kubectl, which no guard sees, would do what a guard objects to.
func kubectlIsSafe(p *plan.Plan) bool {
	return p.Kubectl != "" && !slices.ContainsFunc(p.Objections, func(o plan.Objection) bool { return o.Guard != plan.NotStuck })
}
