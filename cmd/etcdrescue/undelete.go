package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/duration"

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
	if r.DryRun {
		s.warnOfFreePages(result.Copies)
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
	} else if when != "" && isVague(request.Found.Began) {
		s.sayf("The deletion began %s.", when)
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

// describeCopies gives a line for each place in which copies were found, and under it one for each copy that is not exact.
func describeCopies(index *cluster.Index, copies []plan.Copy) (lines []string) {
	byOrigin := map[string][]plan.Copy{}
	for _, c := range copies {
		byOrigin[c.Origin] = append(byOrigin[c.Origin], c)
	}
	for _, origin := range slices.Sorted(maps.Keys(byOrigin)) {
		counts := map[past.Certainty]int{}
		var doubtful []string
		var oldest time.Time
		for _, c := range byOrigin[origin] {
			certainty := certaintyOf(c)
			counts[certainty]++
			if certainty != past.Exact {
				doubtful = append(doubtful, fmt.Sprintf("%s: %s, as written at revision %d%s", certainty, index.Name(c.Key), c.Revision, describeAge(c.Seen)))
			} else if oldest.IsZero() || (!c.Seen.IsZero() && c.Seen.Before(oldest)) {
				oldest = c.Seen
			}
		}
		var parts []string
		for _, certainty := range []past.Certainty{past.Exact, past.PossiblyStale, past.Unproved} {
			if counts[certainty] > 0 {
				parts = append(parts, fmt.Sprintf("%d %s", counts[certainty], certainty))
			}
		}
		lines = append(lines, fmt.Sprintf("%s, from %s%s", strings.Join(parts, ", "), origin, describeAge(oldest)))
		lines = append(lines, cut(doubtful, shownKeys)...)
	}
	return lines
}

func certaintyOf(c plan.Copy) past.Certainty {
	switch {
	case c.Unproved:
		return past.Unproved
	case c.Exact:
		return past.Exact
	}
	return past.PossiblyStale
}

func describeAge(seen time.Time) string {
	if seen.IsZero() {
		return ""
	}
	return fmt.Sprintf(" (%s old)", duration.HumanDuration(max(time.Since(seen), 0)))
}

// warnOfFreePages is for a dry run, which keeps nothing: the copies that it shows may be gone before the real run.
func (s *session) warnOfFreePages(copies []plan.Copy) {
	if !slices.ContainsFunc(copies, func(c plan.Copy) bool { return c.FreePages }) {
		return
	}
	s.sayf("warning: copies in a running member's free pages are written over within seconds on a busy cluster, and a dry run keeps none")
	s.sayCommand("Keep them now, and then add --from free-pages.db:", s.lookInvocation()+" snapshot save free-pages.db")
}
