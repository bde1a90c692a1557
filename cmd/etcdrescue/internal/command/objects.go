package command

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// objectOptions choose objects as kubectl get does.
type objectOptions struct {
	moment  momentOptions
	request served.Request
	// toApply is set if the output is meant for a cluster, and so is worth the time that a checksum takes.
	toApply bool
}

// flags adds them to a command's own.
func (o *objectOptions) flags(own ...cli.Flag) []cli.Flag {
	return append(o.moment.flags(
		namespaceFlag(&o.request.Namespace), allNamespacesFlag(&o.request.AllNamespaces), selectorFlag(&o.request.LabelSelector),
		fieldSelectorFlag(&o.request.FieldSelector),
	), own...)
}

func (o *objectOptions) complete(args arguments) error {
	o.request.Args = args.words
	return args.want(1, math.MaxInt)
}

func (o *objectOptions) open(ctx context.Context, env *environment) (*served.Reader, []served.Query, error) {
	opened, err := openReader(ctx, env, &o.moment, source.Config{AllHistory: o.request.Deleted, WillVerify: o.toApply})
	if err != nil {
		return nil, nil, err
	}
	reader := opened.Reader
	reader.Store.View = follow(env, opened.source, reader.Store.View, opened.asked)
	if o.request.Deleted && opened.source.HasPast() {
		if reader.Past, err = lastStates(ctx, env, opened.source); err != nil {
			return nil, nil, err
		}
	}
	env.out.Busy("reading objects")
	queries, err := reader.Queries(ctx, o.request)
	if errors.Is(err, served.ErrBadSelector) {
		err = exit.Usagef("%w", err)
	} else if errors.Is(err, registry.ErrUnknownType) {
		err = exit.WithHint(err, "`etcdrescue stats` lists the resources that have objects")
	}
	return reader, queries, err
}

// lastStates opens the past for --deleted, and tells the user how far back it goes.
func lastStates(ctx context.Context, env *environment, opened *source.Source) (*timeline.LastStates, error) {
	env.out.Busy("reading the past")
	record, err := opened.Past(ctx)
	if err != nil {
		return nil, err
	}
	// This also opens every file, so that their notes do not arrive while objects are being printed.
	gaps, err := timeline.Gaps(ctx, record, 0)
	if err != nil {
		return nil, err
	}
	described, err := timeline.DescribeGaps(ctx, record, gaps)
	for _, gap := range described {
		env.out.Sayf("%s", view.DescribeGap(gap))
	}
	inexact := view.InexactCopies{}
	env.closeLater(closerFunc(func() error {
		inexact.Warn(env.out)
		return nil
	}))
	return &timeline.LastStates{Record: record, Doubt: inexact.Add}, err
}

// reportUnprinted names the objects that were not printed, and decides the exit code: 3 if a list had an unreadable object,
// and 1 if the only object asked for is unreadable, or if one is missing or locked.
func (o *objectOptions) reportUnprinted(out *terminal.Terminal, store *registry.Store, result output.Result, queries []served.Query) error {
	if len(result.Opaque) > 0 {
		out.Note(fmt.Sprintf("%s listed by key alone: %v", amount.Count(len(result.Opaque), "opaque object"), result.Opaque[0].Err))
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
	damaged := len(failures) > 0
	hint := "`etcdrescue history KEY` shows its last good revision, and `get KEY -o raw` its bytes"
	for _, missing := range result.Missing {
		if o.request.Deleted {
			failures = append(failures, fmt.Errorf("%s is not among the deleted objects in history", missing.Key))
			hint = "see `etcdrescue history KEY`"
		} else {
			failures = append(failures, missing)
			hint = "`etcdrescue get TYPE -A --deleted` lists what was deleted and is still in history"
		}
	}
	if len(locked) > 0 {
		err := fmt.Errorf("%s is opaque: %w", locked[0].Key, locked[0].Err)
		if len(locked) > 1 {
			err = fmt.Errorf("%w (and %d more)", err, len(locked)-1)
		}
		failures = append(failures, err)
		hint = "give the API server's own file with --encryption-config"
		if store.Cipher != nil {
			hint = "--encryption-config repeats: add the file that was in use when it was written; under KMS, its plugin must be running"
		}
	}
	single := len(queries) == 1 && queries[0].Key != ""
	switch {
	case damaged && !single:
		return exit.With(exit.Found, exit.WithHint(errors.Join(failures...), "%s", hint))
	case len(failures) > 0:
		return exit.WithHint(errors.Join(failures...), "%s", hint)
	case result.Printed == 0 && queries[0].Namespace != "":
		out.Sayf("No resources found in %s namespace.", queries[0].Namespace)
	case result.Printed == 0:
		out.Sayf("No resources found.")
	}
	return nil
}
