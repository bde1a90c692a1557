package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// shownHolders bounds each level of the tree, and the causes that are spelled out.
const shownHolders = 20

func explainCommand() *cli.Command {
	return &cli.Command{
		Name: "explain", Category: groupLook, Usage: "show what blocks one object, the evidence, and the fixes from gentlest to last resort", ArgsUsage: "TARGET",
		Description: "It takes any object, stuck or not. The exit code is 3 if the chain has a problem.\n" +
			"With --if-deleted it shows instead what a plain kubectl delete would take along.\n\n" +
			"Examples:\n  etcdrescue explain ns/payments\n  etcdrescue explain pod db-0 -n ledger\n  etcdrescue explain sts/db -n ledger --if-deleted",
		Flags: []cli.Flag{
			namespaceFlag(), stuckAfterFlag(), nodeReportFlag(), skipHashCheckFlag(), outputFlag(),
			&cli.BoolFlag{Name: "if-deleted", Usage: "forecast what kubectl delete would do, and change nothing"},
		},
		Action: action(runExplain),
	}
}

func (s *session) oneTarget() (registry.Target, error) {
	targets, err := s.targets()
	if err != nil {
		return registry.Target{}, err
	}
	if len(targets) > 1 {
		return registry.Target{}, usagef("%s takes one target", s.Command.Name)
	}
	return targets[0], nil
}

func runExplain(s *session) error {
	target, err := s.oneTarget()
	if err != nil {
		return err
	}
	index, err := s.loadIndex()
	if err != nil {
		return err
	}
	key, err := target.Resolve(index.Store.Layout, index.Catalog)
	if err != nil {
		return err
	}
	if s.Bool("if-deleted") {
		return s.explainDeletion(index, key)
	}
	subject, err := index.CloseUp(s.ctx, key)
	if err != nil {
		return err
	}
	explanation, found := diagnose.Explain(index, subject, s.diagnoseOptions())
	if !found {
		return s.nothingToExplain(index, key)
	}
	if !s.wantsJSON() {
		s.printExplanation(index, explanation)
	} else if err := s.printJSON(explanation); err != nil {
		return err
	}
	if explanation.HasProblems() {
		return errFound
	}
	return nil
}

func (s *session) nothingToExplain(index *cluster.Index, key string) error {
	return withCommand(fmt.Errorf("%s was not found: there is no key %s", index.Name(key), key),
		"if it has just gone, see", s.lookInvocation()+" "+shell.Join("history", key))
}

func (s *session) printExplanation(index *cluster.Index, e diagnose.Explanation) {
	s.printWrapped("", "", index.Name(e.Key)+": "+e.Summary)
	s.printf("")
	s.printLink(index, e.Chain, "", "")
	var causes []string
	for _, f := range e.Findings {
		if f.Key != e.Key && len(causes) < shownHolders {
			causes = append(causes, index.Name(f.Key)+": "+f.Summary)
		}
	}
	s.printList("Causes, root first", causes)
	for _, section := range e.Sections {
		s.printList(section.Title, section.Lines)
	}
	s.printFixes("Required before any fix below", e.Fixes, diagnose.Required)
	s.printFixes("If the deletion was a mistake", e.Fixes, diagnose.Cancel)
	s.printFixes("Fixes, gentlest first", e.Fixes, diagnose.Harmless, diagnose.Remedy)
	if len(e.Caveats) > 0 {
		s.printf("")
	}
	s.printCaveats(e.Caveats)
}

// printFixes lists the fixes that have one of the roles.
func (s *session) printFixes(title string, fixes []diagnose.Fix, roles ...diagnose.Role) {
	fixes = slices.DeleteFunc(slices.Clone(fixes), func(fix diagnose.Fix) bool { return !slices.Contains(roles, fix.Role) })
	if len(fixes) > 0 {
		s.printf("")
		s.printf("%s:", title)
	}
	const indent = "     "
	for i, fix := range fixes {
		s.printWrapped(fmt.Sprintf("%3d. [%s] ", i+1, fix.Via), indent, fix.Action)
		s.printWrapped(indent+"Risk: ", indent, fix.Risk)
		if len(fix.Summary) > 0 {
			s.printWrapped(indent+"Effects: ", indent, strings.Join(fix.Summary, " "))
		}
		s.printCommand(indent+"  ", fix.Command)
	}
}

// printLink draws an object after lead, and what holds it under indent.
func (s *session) printLink(index *cluster.Index, link diagnose.Link, lead, indent string) {
	text := fmt.Sprintf("%s (%s)", index.Name(link.Key), link.State)
	if link.Repeated {
		text = index.Name(link.Key) + " (see above)"
	} else if len(link.Checks) > 0 {
		text += " " + strings.ReplaceAll(fmt.Sprint(link.Checks), " ", ", ")
	}
	s.printWrapped(lead, indent+"    ", text)
	for i, holder := range link.BlockedBy {
		switch {
		case i == shownHolders:
			s.printf("%s└─ and %d more, which -o json lists", indent, len(link.BlockedBy)-i)
			return
		case i == len(link.BlockedBy)-1:
			s.printLink(index, holder, indent+"└─ ", indent+"   ")
		default:
			s.printLink(index, holder, indent+"├─ ", indent+"│  ")
		}
	}
}
