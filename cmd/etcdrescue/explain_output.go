package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Without --all, each level of a tree and each list of an explanation stop at this many.
const shownHolders = 12

// shownOf is how many of n items to print. It never hides just one, as the line "and 1 more" would take its place.
func (s *session) shownOf(n, most int) int {
	if s.Bool("all") || n <= most+1 {
		return n
	}
	return most
}

func (s *session) cutUnlessAll(lines []string) []string {
	if n := s.shownOf(len(lines), shownHolders); n < len(lines) {
		return append(lines[:n:n], fmt.Sprintf("and %d more, which --all lists", len(lines)-n))
	}
	return lines
}

// printExplanation prints the fixes last, so that they are still on the screen when it ends.
func (s *session) printExplanation(index *cluster.Index, e diagnose.Explanation) {
	s.printWrappedAs(toneHeading, "", "", index.Name(e.Key)+": "+e.Summary)
	s.printf("")
	s.printLink(index, e.Chain, "", "")
	for _, section := range e.Sections {
		s.printList(section.Title, s.cutUnlessAll(section.Lines))
	}
	if len(e.Caveats) > 0 {
		s.printf("")
	}
	s.printCaveats(e.Caveats)
	s.printCauses(index, e)
}

func (s *session) printCauses(index *cluster.Index, e diagnose.Explanation) {
	fixes, all := fixPrinter{session: s, indent: "  ", effects: true}, s.Bool("all")
	seen, shown, bypassed := map[diagnose.CheckName]int{}, map[string]bool{}, false
	own := slices.DeleteFunc(slices.Clone(e.Findings), func(f diagnose.Finding) bool { return f.Key != e.Key })
	s.printCancelFixes(fixes, e.Causes, own, shown)
	for i, cause := range e.Causes {
		if seen[cause.Cause.Check]++; !all && seen[cause.Cause.Check] > shownCauses {
			continue
		}
		s.printCauseHeading(index, e, i)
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
			s.printHeading("On " + index.Name(e.Key) + " itself:")
			fixes.printEach(toneCaution, "Required first", advice.Required)
			fixes.printAlternatives(rest)
			markShown(shown, advice.Required, rest)
		}
	}
	hidden := len(unshown(shown, e.Fixes))
	if bypassed || hidden > 0 {
		s.printf("")
	}
	if bypassed {
		s.printWrapped("", "", restartFirstAdvice)
	}
	s.printHiddenCauses(seen)
	if hidden > 0 {
		s.printProse("Not shown: %s. Add --all to list them.", english.Plural(hidden, "other fix", "other fixes"))
	}
}

// printCancelFixes prints each way to cancel the deletion once, ahead of the fixes that would finish it.
// It skips those of a cause that is in doubt, as [fixPrinter.printSteps] prints them under that cause.
func (s *session) printCancelFixes(fixes fixPrinter, causes []diagnose.Cause, own []diagnose.Finding, shown map[string]bool) {
	var offers []diagnose.Advice
	for _, f := range own {
		offers = append(offers, f.Advice())
	}
	seen := map[diagnose.CheckName]int{}
	for _, cause := range causes {
		switch seen[cause.Cause.Check]++; {
		case seen[cause.Cause.Check] > shownCauses && !s.Bool("all"):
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
				s.printHeading("If the deletion was a mistake:")
				titled = true
			}
			if fix.CostsData() {
				fixes.printEach(toneCaution, "Required first", advice.Required)
			}
			fixes.print(toneHeading, "Instead of the fixes below", fix)
			shown[fix.Command] = true
		}
	}
}

func (s *session) printCauseHeading(index *cluster.Index, e diagnose.Explanation, i int) {
	cause, title := e.Causes[i], "Cause"
	f := cause.Cause
	if len(e.Causes) > 1 {
		title = fmt.Sprintf("Cause %d of %d", i+1, len(e.Causes))
	} else if f.Key == e.Key {
		s.printHeading("What to do:")
		return
	}
	s.printf("")
	s.printWrappedAs(severityTone(f.Severity), "", "    ", fmt.Sprintf("%s: %s [%s]", title, index.Name(f.Key), f.Check))
	if cause.Behind {
		s.printWrapped("  ", "  ", fmt.Sprintf("Its finalizer %s waits behind what is above. Deal with that first, and go on only if the finalizer is still there afterwards.",
			strings.Join(f.OwnFinalizers(), " and ")))
	} else {
		s.printWrapped("  ", "  ", f.Summary)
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

// printLink draws an object after lead, and what holds it under indent.
func (s *session) printLink(index *cluster.Index, link diagnose.Link, lead, indent string) {
	text := fmt.Sprintf("%s (%s)", index.Name(link.Key), link.State)
	if link.Repeated {
		text = index.Name(link.Key) + " (see above)"
	} else if len(link.Checks) > 0 {
		text += " " + strings.ReplaceAll(fmt.Sprint(link.Checks), " ", ", ")
	}
	s.printWrapped(lead, indent+branchOf(len(link.BlockedBy)), text)
	if link.Cut {
		s.printf("%s└─ and more: explain the object above", indent)
	}
	for i, holder := range link.BlockedBy {
		switch {
		case i == s.shownOf(len(link.BlockedBy), shownHolders):
			s.printf("%s└─ and %d more, which --all lists", indent, len(link.BlockedBy)-i)
			return
		case i == len(link.BlockedBy)-1:
			s.printLink(index, holder, indent+"└─ ", indent+"   ")
		default:
			s.printLink(index, holder, indent+"├─ ", indent+"│  ")
		}
	}
}

// branchOf is the indent for the wrapped lines of a tree's node. It continues the vertical line down to the node's children.
func branchOf(children int) string {
	if children > 0 {
		return "│   "
	}
	return "    "
}
