package view

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// describeObjections gives the first few of each guard, so that many from one guard never hide another guard's.
// The reasons against the first key are never cut, as --accept for that key lifts them all.
func describeObjections(objections []plan.Objection) (lines []string) {
	for _, guard := range plan.Guards() {
		var own []string
		var firstKey string
		most := shownObjections
		for _, o := range objections {
			if o.Guard == guard {
				own = append(own, fmt.Sprintf("%s: %s.", guard, o.Summary))
				firstKey = cmp.Or(firstKey, o.Key)
				if o.Key == firstKey {
					most = max(most, len(own))
				}
			}
		}
		lines = append(lines, cut(own, most)...)
	}
	return lines
}

func printObjections(out *terminal.Terminal, objections []plan.Objection) {
	if len(objections) == 0 {
		return
	}
	out.PrintAs(terminal.Heading, "Objections:")
	for _, line := range describeObjections(objections) {
		out.PrintWrappedAs(terminal.Caution, "  - ", "    ", line)
	}
	out.Printf("")
}

// printWaysOn prints the flags that lift the objections. The safest comes first, as that is the one most likely to be pasted.
func printWaysOn(out *terminal.Terminal, objections []plan.Objection) {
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
		out.PrintProseAs(terminal.Safe, "To go on and keep the data, add:")
		out.PrintCommand("  ", flag)
	}
	for _, skipping := range []bool{true, false} {
		for _, guard := range plan.Guards() {
			if own := liftable[guard]; len(own) > 0 && onlySkips(own) == skipping {
				printAcceptance(out, own)
			}
		}
	}
	if len(safe)+len(liftable) > 0 {
		out.Printf("")
	}
}

func onlySkips(objections []plan.Objection) bool {
	return !slices.ContainsFunc(objections, func(o plan.Objection) bool { return !o.Skips })
}

// printAcceptance prints the --accept that lifts these objections, which all come from one guard.
func printAcceptance(out *terminal.Terminal, objections []plan.Objection) {
	guard := objections[0].Guard
	keys := sets.New[string]()
	for _, o := range objections {
		keys.Insert(o.Key)
	}
	them, scope := "it", ""
	value := string(guard) + "=" + objections[0].Key
	if keys.Len() > 1 {
		them = "them"
		scope = fmt.Sprintf(" (for all %d; with =KEY it is for one)", keys.Len())
		value = string(guard)
	}
	switch {
	case onlySkips(objections):
		out.PrintProse("To skip %s and do the rest, add%s:", them, scope)
	case guard == plan.VolumeReclaim:
		out.PrintProseAs(terminal.Danger, "Only to give up that data for good, add%s:", scope)
	default:
		out.PrintProseAs(terminal.Caution, "Only if you accept what %s says, add%s:", guard, scope)
	}
	out.PrintCommand("  ", shell.Join("--accept", value))
}
