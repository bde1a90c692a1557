package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

func pastRevisionFlag() cli.Flag {
	return &cli.Int64Flag{
		Name: "revision", Usage: "read the past, at revision `N`", DefaultText: "the newest",
		Action: func(_ *cli.Context, revision int64) error {
			if revision < 0 {
				return usagef("--revision cannot be negative")
			}
			return nil
		},
	}
}

// openReader opens the cluster that the flags name, at --revision.
func (s *session) openReader(config source.Config) (*source.Source, *served.Reader, error) {
	opened, err := s.openSource(config)
	if err != nil {
		return nil, nil, err
	}
	store, err := opened.Store(s.ctx, s.Int64("revision"))
	if err != nil {
		return nil, nil, err
	}
	s.busy("finding the resources")
	reader, err := registry.StartOver(s.ctx, store, s.Int64("revision"), func(store *registry.Store) (*served.Reader, error) {
		return served.NewReader(s.ctx, store)
	})
	return opened, reader, err
}

func objectSelectionFlags() []cli.Flag {
	return []cli.Flag{
		namespaceFlag(), allNamespacesFlag(), selectorFlag(), pastRevisionFlag(),
		&cli.StringFlag{Name: "field-selector", Usage: "only objects whose fields match `SELECTOR`, such as spec.nodeName=node-a"},
	}
}

// selectedObjects reads the arguments and objectSelectionFlags.
func (s *session) selectedObjects() (*served.Reader, []served.Query, error) {
	if s.NArg() == 0 {
		return nil, nil, s.wantArgs(1, 1)
	}
	opened, reader, err := s.openReader(source.Config{AllHistory: s.Bool("deleted")})
	if err != nil {
		return nil, nil, err
	}
	reader.Store.View = s.follow(opened, reader.Store.View, s.Int64("revision"))
	s.busy("reading objects")
	queries, err := reader.Queries(s.ctx, served.Request{
		Args: s.Args().Slice(), Namespace: s.String("namespace"), AllNamespaces: s.Bool("all-namespaces"),
		LabelSelector: s.String("selector"), FieldSelector: s.String("field-selector"), Deleted: s.Bool("deleted"),
	})
	if errors.Is(err, served.ErrBadSelector) {
		err = usagef("%w", err)
	} else if errors.Is(err, registry.ErrUnknownType) {
		err = withHint(err, "`etcdrescue stats` lists the resources that have objects")
	}
	return reader, queries, err
}

// reportUnprinted says what a result lacks, and decides the exit code: 3 for damage among other objects, and 1 if something else is missing.
func (s *session) reportUnprinted(store *registry.Store, result output.Result, queries []served.Query) error {
	if len(result.Opaque) > 0 {
		s.sayf("note: %s listed by key alone: %v", count(len(result.Opaque), "opaque object"), result.Opaque[0].Err)
	}
	var locked []output.Problem
	var failures []error
	for _, problem := range result.Skipped {
		if problem.Locked {
			locked = append(locked, problem)
		} else {
			failures = append(failures, fmt.Errorf("%s cannot be read: %w", problem.Key, problem.Err))
		}
	}
	damaged, hint := len(failures) > 0, "`etcdrescue history KEY` shows its last good revision, and `get KEY -o raw` its bytes"
	for _, missing := range result.Missing {
		failures, hint = append(failures, missing), "`etcdrescue get TYPE -A --deleted` lists what was deleted and is still in history"
		if s.Bool("deleted") {
			failures[len(failures)-1], hint = fmt.Errorf("%s is not among the deleted objects in history", missing.Key), "see `etcdrescue history KEY`"
		}
	}
	if len(locked) > 0 {
		err := fmt.Errorf("%s is opaque: %w", locked[0].Key, locked[0].Err)
		if len(locked) > 1 {
			err = fmt.Errorf("%w (and %d more)", err, len(locked)-1)
		}
		failures, hint = append(failures, err), "give the API server's own file with --encryption-config"
		if store.Cipher != nil {
			hint = "--encryption-config repeats: add the file that was in use when it was written; under KMS, its plugin must be running"
		}
	}
	switch single := len(queries) == 1 && queries[0].Key != ""; {
	case damaged && !single:
		return &exitError{exitFound, withHint(errors.Join(failures...), "%s", hint)}
	case len(failures) > 0:
		return withHint(errors.Join(failures...), "%s", hint)
	case result.Printed == 0 && queries[0].Namespace != "":
		s.sayf("No resources found in %s namespace.", queries[0].Namespace)
	case result.Printed == 0:
		s.sayf("No resources found.")
	}
	return nil
}
