package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

func undeleteCommand() *cli.Command {
	return &cli.Command{
		Name: "undelete", Category: groupChange, Usage: "bring back what was deleted, from etcd's history, its WAL and backups", ArgsUsage: "[TARGET]...",
		Description: "Each object returns as it was just before its deletion began, with what that deletion took along. With no\n" +
			"target, it brings back everything deleted after --since, except what controllers routinely delete.\n\nExamples:\n" +
			"  etcdrescue undelete ns/shop --dry-run\n" +
			"  etcdrescue undelete deploy/web -n shop --reason 'deleted by mistake'\n" +
			"  etcdrescue undelete --since 02:10 --until 02:15 --from /var/lib/etcd --from /backups --reason 'a bad prune'",
		Flags:  guardedFlags(windowFlags(namespaceFlag(), dropOwnersFlag(), overwriteFlag())...),
		Action: changeAction(runUndelete),
	}
}

func runUndelete(s *session) (err error) {
	search := timeline.Search{Namespace: s.String("namespace"), Replace: s.Bool("overwrite")}
	var targets []registry.Target
	switch {
	case s.NArg() > 0:
		targets, err = s.targets()
	case !s.IsSet("since"):
		err = withHint(usagef("undelete needs a TARGET, or --since TIME"), "`etcdrescue timeline --deleted` shows what went, and when")
	case s.IsSet("namespace") && search.Namespace == "":
		err = usagef("the namespace after -n is empty")
	}
	if err != nil {
		return err
	}
	if search.Since, search.Until, err = s.window(); err != nil {
		return err
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	request, record, err := s.findDeleted(targets, search)
	if err != nil {
		return err
	}
	if !r.DryRun && len(request.Found.Copies) > 0 {
		s.keepEvidence(r.State, record)
	}
	r.Index = request.Now
	result, err := r.Apply(s.ctx, request)
	if errors.Is(err, plan.ErrNoCopy) {
		result.Lost = request.Found.Lost
		err = withHint(err, "give --from a backup of any age that still has it")
	}
	return s.conclude(result, err)
}

func (s *session) findDeleted(targets []registry.Target, search timeline.Search) (request plan.Undelete, record *past.Past, err error) {
	paths, err := s.pastPaths()
	if err != nil {
		return request, nil, err
	}
	s.busy("searching the past")
	err = s.cluster.ReadPast(s.ctx, func(store *registry.Store, opened *past.Past) (err error) {
		record = opened
		if search.Keys, err = s.resolvePast(store, record, targets); err != nil {
			return err
		}
		request, err = plan.LoadUndelete(s.ctx, store, record, search, paths)
		request.DropOwners = s.Bool("drop-owners")
		return err
	})
	if missing, ok := errors.AsType[*timeline.NotDeletedError](err); ok {
		return request, nil, explainNotDeleted(missing, search.Window)
	} else if err != nil {
		return request, nil, err
	}
	if when := describeTimeInProse(request.Found.Began); request.Found.ByTimestamp {
		s.sayf("The deletion began %s, by its deletionTimestamp.", when)
	} else if when != "" {
		s.sayf("The deletion began %s, with revision %d.", when, request.Found.Revision+1)
	}
	return request, record, nil
}

func explainNotDeleted(missing *timeline.NotDeletedError, window timeline.Window) error {
	err := error(missing)
	if window != (timeline.Window{}) {
		err = fmt.Errorf("%w in that window", err)
	}
	for _, gap := range missing.Gaps {
		err = fmt.Errorf("%w\n%s", err, describeGap(gap))
	}
	switch {
	case missing.Exists:
		return withHint(err, "`etcdrescue history` shows its changes, and `restore --at TIME --overwrite` takes one back")
	case len(missing.Gaps) == 0:
		return withHint(err, "check its name and namespace with `etcdrescue timeline --deleted`")
	}
	return withHint(err, "check its name with `etcdrescue timeline --deleted`; %s", reachFurtherHint)
}

// keepEvidence copies what the search read, before the member or a retention policy removes it. The change goes on without the copy.
func (s *session) keepEvidence(state backup.State, record *past.Past) {
	s.busy("keeping a copy of the evidence")
	dir := filepath.Join(state.Dir, "evidence", backup.NewOperationID(time.Now()))
	kept, err := backup.KeepEvidence(s.ctx, state.Disk, dir, record.Evidence())
	if err != nil {
		s.sayf("warning: no copy of the evidence was kept: %v", err)
		return
	}
	if kept.Size > 0 {
		s.sayCommand("A private copy of the evidence, "+amount.Size(kept.Size)+", is kept. To read it again, add", shell.Join("--from", kept.Dir))
	}
	for _, skipped := range kept.Skipped {
		s.sayf("warning: no copy was kept of %s", skipped)
	}
}

// describeCopies counts the exact copies by where they were found, and names each of the others.
func describeCopies(index *cluster.Index, copies []plan.Copy) (lines []string) {
	exact := map[string]int{}
	var stale []string
	for _, c := range copies {
		if c.Exact {
			exact[c.Origin]++
		} else {
			stale = append(stale, fmt.Sprintf("possibly stale: %s, as written at revision %d, from %s", index.Name(c.Key), c.Revision, c.Origin))
		}
	}
	for _, origin := range slices.Sorted(maps.Keys(exact)) {
		lines = append(lines, fmt.Sprintf("%d exact, from %s", exact[origin], origin))
	}
	return append(lines, cut(stale, shownKeys)...)
}
