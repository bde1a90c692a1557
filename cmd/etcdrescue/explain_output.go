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

// shownOf is how many of a list to print. One line that says "1 more" would save nothing.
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

// printExplanation ends with the fixes, which then stay on the screen.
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
	seen, shown, around := map[diagnose.CheckName]int{}, map[string]bool{}, false
	own := slices.DeleteFunc(slices.Clone(e.Findings), func(f diagnose.Finding) bool { return f.Key != e.Key })
	s.printCancels(fixes, e.Causes, own, shown)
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
		around = around || goesAround(cause.Advice)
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
	if around || hidden > 0 {
		s.printf("")
	}
	if around {
		s.printWrapped("", "", healFirst)
	}
	s.printHiddenCauses(seen)
	if hidden > 0 {
		s.printProse("Not shown: %s. Add --all to list them.", english.Plural(hidden, "other fix", "other fixes"))
	}
}

// printCancels comes before the fixes that would finish the deletion. It offers each way to keep an object once,
// and leaves to a cause that is in doubt those of its own.
func (s *session) printCancels(fixes fixPrinter, causes []diagnose.Cause, own []diagnose.Finding, shown map[string]bool) {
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
		s.printWrapped("  ", "  ", fmt.Sprintf("Its finalizer %s waits behind what is above. Deal with that first, and go on only if it then stays.",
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

// branchOf indents the rest of a wrapped line in a tree, and keeps the line to its children whole.
func branchOf(children int) string {
	if children > 0 {
		return "│   "
	}
	return "    "
}
