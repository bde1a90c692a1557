package main

import (
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func selectionFlags(own ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		namespaceFlag(), allNamespacesFlag(), selectorFlag(),
		&cli.BoolFlag{Name: "all", Usage: "every object of the type"},
	}, own...)
}

// targetsOrSelection reads either named objects, or a type with --all, -l or --finding.
// An empty shell variable must never widen what is chosen.
func (s *session) targetsOrSelection() ([]registry.Target, *plan.Selection, error) {
	if !s.Bool("all") && !s.IsSet("selector") && !s.IsSet("finding") {
		if s.Bool("all-namespaces") {
			return nil, nil, usagef("-A needs a type with --all or -l; a named object takes -n")
		}
		targets, err := s.targets()
		return targets, nil, err
	}
	selection := &plan.Selection{Type: s.Args().First(), Namespace: s.String("namespace"), AllNamespaces: s.Bool("all-namespaces")}
	switch {
	case s.NArg() != 1 || selection.Type == "" || strings.ContainsAny(selection.Type, "/,"):
		return nil, nil, usagef("with --all, -l or --finding, give one type and no name")
	case s.IsSet("namespace") && (selection.AllNamespaces || selection.Namespace == ""):
		return nil, nil, usagef("give -n with a namespace, or -A, and not both")
	case s.Bool("all") && (s.IsSet("selector") || s.IsSet("finding")):
		return nil, nil, usagef("--all cannot be narrowed by -l or --finding: leave --all out")
	}
	var err error
	if s.IsSet("selector") {
		if selection.Labels, err = labels.Parse(s.String("selector")); err != nil {
			return nil, nil, usagef("-l: %w", err)
		} else if selection.Labels.Empty() {
			return nil, nil, usagef("the selector after -l is empty; --all chooses everything")
		}
	}
	if s.IsSet("finding") {
		selection.Finding, err = parseCheck(s.String("finding"))
	}
	return nil, selection, err
}

func (s *session) targets() ([]registry.Target, error) {
	if s.IsSet("namespace") && s.String("namespace") == "" {
		return nil, usagef("the namespace after -n is empty")
	}
	return registry.ParseTargets(s.Args().Slice(), s.String("namespace"))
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
