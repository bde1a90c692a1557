package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Without --all, each level of a tree and each list of an explanation stop at this many.
const shownHolders = 12

// Explanation prints the fixes last, so that they are still on the screen when it ends. all shows every fix, and cuts no list.
func Explanation(out *terminal.Terminal, index *cluster.Index, e diagnose.Explanation, all bool) {
	out.PrintWrappedAs(terminal.Heading, "", "", index.Name(e.Key)+": "+e.Summary)
	out.Printf("")
	chainTree(index, e.Chain, all).print(out, "", "")
	for _, section := range e.Sections {
		out.PrintList(section.Title, cutUnlessAll(section.Lines, all))
	}
	if len(e.Caveats) > 0 {
		out.Printf("")
	}
	printCaveats(out, e.Caveats)
	printCauses(out, index, e, all)
}

// chainTree is an object, with what holds it below it.
func chainTree(index *cluster.Index, link diagnose.Link, all bool) treeNode {
	node := treeNode{text: fmt.Sprintf("%s (%s)", index.Name(link.Key), link.State)}
	if link.Repeated {
		node.text = index.Name(link.Key) + " (see above)"
	} else if len(link.Checks) > 0 {
		node.text += " " + strings.ReplaceAll(fmt.Sprint(link.Checks), " ", ", ")
	}
	shown := shownOf(len(link.BlockedBy), shownHolders, all)
	for _, holder := range link.BlockedBy[:shown] {
		node.children = append(node.children, chainTree(index, holder, all))
	}
	if link.Cut {
		node.more = "and more: explain the object above"
	} else if shown < len(link.BlockedBy) {
		node.more = moreWithAll(len(link.BlockedBy) - shown)
	}
	return node
}

func printCauses(out *terminal.Terminal, index *cluster.Index, e diagnose.Explanation, all bool) {
	fixes := fixPrinter{out: out, indent: "  ", effects: true}
	seen := map[diagnose.CheckName]int{}
	shown := map[string]bool{}
	bypassed := false
	own := slices.DeleteFunc(slices.Clone(e.Findings), func(f diagnose.Finding) bool { return f.Key != e.Key })
	printCancelFixes(out, fixes, e.Causes, own, shown, all)
	for i, cause := range e.Causes {
		seen[cause.Cause.Check]++
		if !all && seen[cause.Cause.Check] > shownCauses {
			continue
		}
		printCauseHeading(out, index, e, i)
		fixes.printSteps(cause.Advice)
		markShown(shown, cause.Required, cause.Next)
		if all {
			fixes.printAlternatives(cause.Others)
			markShown(shown, cause.Others)
		}
		bypassed = bypassed || bypassesController(cause.Advice)
	}
	for _, f := range own {
		advice := f.Advice()
		rest := slices.DeleteFunc(unshown(shown, f.Fixes), func(fix diagnose.Fix) bool { return fix.Role == diagnose.Required || fix.Role == diagnose.Cancel })
		if all && len(rest) > 0 {
			out.PrintHeading("On " + index.Name(e.Key) + " itself:")
			fixes.printEach(terminal.Caution, "Required first", advice.Required)
			fixes.printAlternatives(rest)
			markShown(shown, advice.Required, rest)
		}
	}
	hidden := len(unshown(shown, e.Fixes))
	if bypassed || hidden > 0 {
		out.Printf("")
	}
	if bypassed {
		out.PrintWrapped("", "", restartFirstAdvice)
	}
	printHiddenCauses(out, seen, all)
	if hidden > 0 {
		out.PrintProse("Not shown: %s. Add --all to list them.", english.Plural(hidden, "other fix", "other fixes"))
	}
}

// printCancelFixes prints each way to cancel the deletion once, ahead of the fixes that would finish it.
// It skips those of a cause that is in doubt, as [fixPrinter.printSteps] prints them under that cause.
func printCancelFixes(out *terminal.Terminal, fixes fixPrinter, causes []diagnose.Cause, own []diagnose.Finding, shown map[string]bool, all bool) {
	var offers []diagnose.Advice
	for _, f := range own {
		offers = append(offers, f.Advice())
	}
	seen := map[diagnose.CheckName]int{}
	for _, cause := range causes {
		seen[cause.Cause.Check]++
		switch {
		case seen[cause.Cause.Check] > shownCauses && !all:
		case cause.InDoubt:
			markShown(shown, cause.Cancel)
		default:
			offers = append(offers, cause.Advice)
		}
	}
	titled := false
	for _, advice := range offers {
		for _, fix := range unshown(shown, advice.Cancel) {
			if !titled {
				out.PrintHeading("If the deletion was a mistake:")
				titled = true
			}
			if fix.CostsData() {
				fixes.printEach(terminal.Caution, "Required first", advice.Required)
			}
			fixes.print(terminal.Heading, "Instead of the fixes below", fix)
			shown[fix.Command] = true
		}
	}
}

func printCauseHeading(out *terminal.Terminal, index *cluster.Index, e diagnose.Explanation, i int) {
	cause, title := e.Causes[i], "Cause"
	f := cause.Cause
	if len(e.Causes) > 1 {
		title = fmt.Sprintf("Cause %d of %d", i+1, len(e.Causes))
	} else if f.Key == e.Key {
		out.PrintHeading("What to do:")
		return
	}
	out.Printf("")
	out.PrintWrappedAs(severityTone(f.Severity), "", "    ", fmt.Sprintf("%s: %s [%s]", title, index.Name(f.Key), f.Check))
	if cause.Behind {
		out.PrintWrapped("  ", "  ", fmt.Sprintf("Its finalizer %s waits behind what is above. Deal with that first, and go on only if the finalizer is still there afterwards.",
			strings.Join(f.OwnFinalizers(), " and ")))
	} else {
		out.PrintWrapped("  ", "  ", f.Summary)
	}
}

func markShown(shown map[string]bool, lists ...[]diagnose.Fix) {
	for _, fix := range slices.Concat(lists...) {
		shown[fix.Command] = true
	}
}

func unshown(shown map[string]bool, fixes []diagnose.Fix) []diagnose.Fix {
	return slices.DeleteFunc(slices.Clone(fixes), func(fix diagnose.Fix) bool { return shown[fix.Command] })
}
