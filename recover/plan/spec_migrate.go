package plan

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// MigrateCommand reads a request that is stored only as a command line: in a saved plan of version 1, or an audit record with no
// request. It knows just the flags that described a change then, so a file can never choose an etcd or a state folder, or give --yes.
func MigrateCommand(words []string) (Spec, error) {
	if len(words) == 0 || slices.Contains(words, "") {
		return Spec{}, errors.New("it names no command")
	}
	spec, err := parseCommand(Kind(words[0]), words[1:])
	if err == nil {
		err = spec.Validate()
	}
	if err != nil {
		return Spec{}, fmt.Errorf("it holds the command %s: %s", shell.Join(words...), err.Error())
	}
	return spec, nil
}

func parseCommand(kind Kind, words []string) (Spec, error) {
	spec := Spec{Kind: kind}
	var selection Selection
	var all bool
	var cascade string
	flags := pflag.NewFlagSet(string(kind), pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVarP(&selection.Namespace, "namespace", "n", "", "")
	flags.BoolVarP(&selection.AllNamespaces, "all-namespaces", "A", false, "")
	flags.StringVarP(&selection.Labels, "selector", "l", "", "")
	flags.StringVar((*string)(&selection.Finding), "finding", "", "")
	flags.BoolVar(&all, "all", false, "")
	flags.StringVar(&cascade, "cascade", "", "")
	flags.StringVar(&spec.Finalizer, "finalizer", "", "")
	flags.StringArrayVar(&spec.From, "from", nil, "")
	flags.Int64Var(&spec.Revision, "revision", 0, "")
	flags.BoolVar(&spec.Generated, "include-generated", false, "")
	flags.BoolVar(&spec.DropOwners, "drop-owners", false, "")
	flags.StringArrayVar(&spec.Fields, "field", nil, "")
	flags.StringVar(&spec.ToNamespace, "to-namespace", "", "")
	flags.TimeVar(&spec.Since.Instant, "since", time.Time{}, []string{time.RFC3339Nano}, "")
	flags.TimeVar(&spec.Until.Instant, "until", time.Time{}, []string{time.RFC3339Nano}, "")
	err := flags.Parse(words)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return spec, fmt.Errorf("unknown flag --%s", unknown.GetSpecifiedName())
	} else if err != nil {
		return spec, err
	}
	spec.Orphan = cascade == "orphan"

	selects := all || selection.Labels != "" || selection.Finding != ""
	switch {
	case kind == KindUndo && flags.NArg() == 1:
		spec.Operation = flags.Arg(0)
	case kind == KindUndelete && flags.NArg() == 0:
		spec.Namespace = selection.Namespace
	case selects && flags.NArg() == 1:
		selection.Type = flags.Arg(0)
		spec.Selection = &selection
	case strings.Contains(flags.Arg(0), "/"):
		spec.Targets, err = registry.ParseTargets(flags.Args(), selection.Namespace)
	}
	return spec, err
}
