package command

import (
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// selectionOptions choose either named objects, or a type with --all, -l, --field-selector or --finding.
// An empty shell variable must never widen what is chosen.
type selectionOptions struct {
	selection plan.Selection
	all       bool
}

// flags adds a command's own to them.
func (o *selectionOptions) flags(own ...cli.Flag) []cli.Flag {
	selector := selectorFlag(nil)
	selector.Action = o.setLabels
	fieldSelector := fieldSelectorFlag(nil)
	fieldSelector.Action = o.setFields
	return append([]cli.Flag{
		targetNamespaceFlag(&o.selection.Namespace), allNamespacesFlag(&o.selection.AllNamespaces), selector, fieldSelector,
		&cli.BoolFlag{Name: "all", Usage: "every object of the type", Destination: &o.all},
	}, own...)
}

func (o *selectionOptions) setLabels(_ *cli.Context, text string) error {
	selector, err := labels.Parse(text)
	if err != nil {
		return exit.Usagef("-l: %w", err)
	}
	if selector.Empty() {
		return exit.Usagef("the selector after -l is empty; --all chooses everything")
	}
	o.selection.Labels = selector.String()
	return nil
}

func fieldSelectorFlag(selector *string) *cli.StringFlag {
	return &cli.StringFlag{Name: "field-selector", Usage: "only objects whose fields match `SELECTOR`, such as status.phase=Failed", Destination: selector}
}

func (o *selectionOptions) setFields(_ *cli.Context, text string) (err error) {
	o.selection.Fields, err = parseFieldSelector(text)
	return err
}

// parseFieldSelector checks the syntax. Which fields there are depends on the type.
func parseFieldSelector(text string) (string, error) {
	selector, err := fields.ParseSelector(text)
	if err != nil {
		return "", exit.Usagef("--field-selector: %w", err)
	}
	if selector.Empty() {
		return "", exit.Usagef("the selector after --field-selector is empty")
	}
	return selector.String(), nil
}

func (o *selectionOptions) setFinding(_ *cli.Context, name string) (err error) {
	o.selection.Finding, err = parseCheck(name)
	return err
}

// complete gives either targets or a selection.
func (o *selectionOptions) complete(args arguments) ([]registry.Target, *plan.Selection, error) {
	selection := o.selection
	narrowed := selection.Narrowed()
	if !o.all && !narrowed {
		if selection.AllNamespaces {
			return nil, nil, exit.Usagef("-A needs a type with --all, -l or --field-selector; a named object takes -n")
		}
		targets, err := registry.ParseTargets(args.words, selection.Namespace)
		return targets, nil, err
	}
	switch {
	case len(args.words) != 1 || args.words[0] == "" || strings.ContainsAny(args.words[0], "/,"):
		return nil, nil, exit.Usagef("with --all, -l, --field-selector or --finding, give one type and no name")
	case selection.AllNamespaces && selection.Namespace != "":
		return nil, nil, exit.Usagef("give -n with a namespace, or -A, and not both")
	case o.all && narrowed:
		return nil, nil, exit.Usagef("--all cannot be narrowed by -l, --field-selector or --finding: leave --all out")
	}
	selection.Type = args.words[0]
	return nil, &selection, nil
}

func oneTarget(args arguments, namespace string) (registry.Target, error) {
	targets, err := registry.ParseTargets(args.words, namespace)
	if err != nil {
		return registry.Target{}, err
	}
	if len(targets) > 1 {
		return registry.Target{}, exit.Usagef("%s takes one target", args.command)
	}
	return targets[0], nil
}
