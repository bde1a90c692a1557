package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

// reading is an open source, with a reader at the revision that the flags ask for.
type reading struct {
	*served.Reader
	source *source.Source
	// asked is the revision of --revision or --at, or 0 for the newest.
	asked int64
}

func (s *session) openReader(config source.Config) (r reading, err error) {
	if r.source, err = s.openSource(config); err != nil {
		return r, err
	}
	if r.asked, err = s.askedRevision(r.source); err != nil {
		return r, err
	}
	store, err := r.source.NearestStore(s.ctx, r.asked)
	if err != nil {
		return r, err
	}
	s.busy("finding the resources")
	r.Reader, err = registry.StartOver(s.ctx, store, r.asked, func(store *registry.Store) (*served.Reader, error) { return served.NewReader(s.ctx, store) })
	return r, err
}

func objectSelectionFlags() []cli.Flag {
	return momentFlags(
		namespaceFlag(), allNamespacesFlag(), selectorFlag(),
		&cli.StringFlag{Name: "field-selector", Usage: "only objects whose fields match `SELECTOR`, such as spec.nodeName=node-a"},
	)
}

// selectedObjects reads the arguments and objectSelectionFlags.
func (s *session) selectedObjects() (*served.Reader, []served.Query, error) {
	if s.NArg() == 0 {
		return nil, nil, s.wantArgs(1, 1)
	}
	opened, err := s.openReader(source.Config{AllHistory: s.Bool("deleted")})
	if err != nil {
		return nil, nil, err
	}
	reader := opened.Reader
	reader.Store.View = s.follow(opened.source, reader.Store.View, opened.asked)
	if s.Bool("deleted") && opened.source.HasPast() {
		if reader.Past, err = s.lastStates(opened.source); err != nil {
			return nil, nil, err
		}
	}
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

// lastStates opens the past for --deleted, and tells the user how far back it goes.
func (s *session) lastStates(opened *source.Source) (*timeline.LastStates, error) {
	record, err := s.openPast(opened)
	if err != nil {
		return nil, err
	}
	// This also opens every file, so that their notes do not arrive while objects are being printed.
	gaps, err := timeline.Gaps(s.ctx, record, 0)
	if err != nil {
		return nil, err
	}
	described, err := timeline.DescribeGaps(s.ctx, record, gaps)
	for _, gap := range described {
		s.sayf("%s", describeGap(gap))
	}
	inexact := &inexactCopyWarning{s: s}
	s.closeLater(inexact)
	return &timeline.LastStates{Record: record, Doubt: inexact.add}, err
}

// inexactCopyWarning names, when the command ends, the deleted objects whose last state is not known exactly.
type inexactCopyWarning struct {
	s           *session
	stale, lost []string
}

func (w *inexactCopyWarning) add(c *past.Copy) {
	if c.Certainty == past.Lost {
		w.lost = append(w.lost, c.Key)
	} else {
		w.stale = append(w.stale, c.Key)
	}
}

func (w *inexactCopyWarning) Close() error {
	for _, key := range slices.Compact(slices.Sorted(slices.Values(w.stale))) {
		w.s.sayf("warning: the copy of %s is possibly stale", key)
	}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(w.lost))) {
		w.s.sayf("warning: %s was deleted, and no copy of it was found", key)
	}
	return nil
}

// reportUnprinted names the objects that were not printed, and decides the exit code: 3 if a list had an unreadable object,
// and 1 if the only object asked for is unreadable, or if one is missing or locked.
func (s *session) reportUnprinted(store *registry.Store, result output.Result, queries []served.Query) error {
	if len(result.Opaque) > 0 {
		s.sayf("note: %s listed by key alone: %v", amount.Count(len(result.Opaque), "opaque object"), result.Opaque[0].Err)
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
