package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func diffCommand() *cli.Command {
	return &cli.Command{
		Name: "diff", Category: groupLook, Usage: "show what differs between two snapshots, revisions or members", ArgsUsage: "A B [TARGET...]",
		Description: "A side is a snapshot's path, `live`, or a member's URL, and may end in @REVISION or @TIME. A bare REVISION\n" +
			"or @TIME refers to the source that the flags name. Two URLs are compared exactly, at the newest revision\n" +
			"that both have. With targets, only those are compared; a namespace or CRD comes with its content.\n" +
			"The exit code is 3 if they differ.\n\nExamples:\n" +
			"  etcdrescue diff @02:00 live deploy/web -n shop\n" +
			"  etcdrescue diff monday.db tuesday.db\n  etcdrescue diff backup.db live -n shop\n  etcdrescue diff 4200 live\n  etcdrescue diff @02:00 @03:00 -n shop\n" +
			"  etcdrescue diff https://10.0.0.1:2379 https://10.0.0.2:2379",
		Flags: []cli.Flag{
			namespaceFlag(), fromFlag(), showSecretsFlag(), outputFlag(),
			&cli.BoolFlag{Name: "all", Usage: "include routine churn: leases, events and heartbeats"},
			&cli.BoolFlag{Name: "members", Usage: "check that two copies of one database agree exactly, at a revision that both have"},
		},
		Action: action(runDiff),
	}
}

// diffSide is one argument of diff. An empty Source is the one that the flags name.
type diffSide struct {
	Source   string `json:"source"`
	Revision int64  `json:"revision"`
	// time is a TIME that has yet to be turned into Revision.
	time string
}

func parseDiffSide(arg string) diffSide {
	at := strings.LastIndex(arg, "@")
	if _, err := os.Stat(arg); err == nil {
		return diffSide{Source: arg}
	}
	if revision, err := strconv.ParseUint(arg[at+1:], 10, 63); err == nil {
		return diffSide{Source: arg[:max(at, 0)], Revision: int64(revision)}
	}
	// After a leading @, or after live@, only a TIME can be meant, so a bad one is kept to be reported as such.
	// An empty one becomes a space, as "" would mean that no time was given.
	if _, isTime := parseTime(arg[at+1:], time.Now()); at >= 0 && (isTime || at == 0 || arg[:at] == "live") {
		return diffSide{Source: arg[:at], time: cmp.Or(arg[at+1:], " ")}
	}
	return diffSide{Source: arg}
}

func (d diffSide) isURL() bool { return strings.Contains(d.Source, "://") }

func (d diffSide) String() string { return fmt.Sprintf("%s@%d", d.Source, d.Revision) }

func runDiff(s *session) error {
	err := s.wantArgs(2, math.MaxInt)
	var targets []registry.Target
	if err == nil && s.NArg() > 2 {
		targets, err = registry.ParseTargets(s.Args().Slice()[2:], s.String("namespace"))
	}
	if err != nil {
		return err
	}
	if s.Args().Get(0) == "" || s.Args().Get(1) == "" {
		return usagef("a side of the diff is empty")
	}
	sides := [2]diffSide{parseDiffSide(s.Args().Get(0)), parseDiffSide(s.Args().Get(1))}
	a, b := &sides[0], &sides[1]
	twoRevisions := (a.Revision != 0 && b.Revision != 0 && a.Revision != b.Revision) || (a.time != "" && b.time != "" && a.time != b.time)
	if s.Bool("members") && twoRevisions {
		return usagef("--members compares at one revision, and was given two")
	}
	options := inspect.DiffOptions{
		Namespace: s.String("namespace"), Churn: s.Bool("all"), ShowSecrets: s.Bool("show-secrets"),
		Exact: s.Bool("members") || (a.isURL() && b.isURL() && a.Source != b.Source && !twoRevisions),
	}
	stores, err := s.openDiffSides(&sides, options.Exact)
	if err != nil {
		return err
	}
	keys, err := s.diffKeys(stores, targets)
	if err != nil {
		return err
	}
	show, finish := s.printDifference, func(summary inspect.DiffSummary) { s.printDiffSummary(sides, summary, options.Exact) }
	if s.wantsJSON() {
		show, finish = s.streamDiffJSON(sides, options.Exact)
	}
	s.busy("comparing")
	summary, err := inspect.DiffKeys(s.ctx, stores[0], stores[1], keys, options, show)
	if err != nil {
		return err
	}
	if finish(summary); summary.Differs() {
		return errFound
	}
	return nil
}

// diffKeys finds each target on either side. One that is on neither is an error, as a typo must not read as "the same".
func (s *session) diffKeys(stores [2]*registry.Store, targets []registry.Target) (keys []string, err error) {
	var catalogs [2]*registry.Catalog
	find := func(side int, target registry.Target) (key string, err error) {
		if catalogs[side] == nil {
			if catalogs[side], err = stores[side].Catalog(s.ctx); err != nil {
				return "", err
			}
		}
		if key, err = target.Resolve(stores[side].Layout, catalogs[side]); err != nil {
			return "", err
		}
		kv, err := stores[side].Get(s.ctx, key)
		if kv == nil && err == nil {
			err = withHint(fmt.Errorf("%s was %w on either side", key, plan.ErrNotFound), "check the name, and give the namespace with -n")
		}
		return key, err
	}
	for _, target := range targets {
		key, err := find(1, target)
		if errors.Is(err, plan.ErrNotFound) || errors.Is(err, registry.ErrUnknownType) {
			key, err = find(0, target)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// openDiffSides opens both sides, and fills in their revisions. With oneRevision, it reads both at the newest that they share.
func (s *session) openDiffSides(sides *[2]diffSide, oneRevision bool) (stores [2]*registry.Store, err error) {
	// The side that may be discovered is opened first, as its prefixes and keys serve the other too.
	order := []int{0, 1}
	if sides[1].Source == "live" || (sides[1].Source == "" && sides[0].Source != "live") {
		order = []int{1, 0}
	}
	sources := map[string]*source.Source{}
	for _, i := range order {
		side := sides[i]
		if sources[side.Source] == nil {
			if sources[side.Source], err = s.openDiffSource(side, sources[sides[order[0]].Source]); err != nil {
				return stores, err
			}
		}
		if side.time != "" {
			if sides[i].Revision, err = s.revisionAt(sources[side.Source], "@", side.time); err != nil {
				return stores, err
			}
		}
		if stores[i], err = sources[side.Source].NearestStore(s.ctx, sides[i].Revision); err != nil {
			return stores, err
		}
	}
	common := min(stores[0].Revision(), stores[1].Revision())
	for i := range stores {
		if oneRevision {
			if stores[i], err = stores[i].At(s.ctx, common); err != nil {
				return stores, fmt.Errorf("%s has no revision in common with the other side: %w", sides[i].Source, err)
			}
		}
		// A comparison of members must fail on a compaction, rather than go on at another revision.
		if !oneRevision {
			stores[i].View = s.follow(sources[sides[i].Source], stores[i].View, sides[i].Revision)
		}
		sides[i].Revision = stores[i].Revision()
	}
	return stores, nil
}

func (s *session) openDiffSource(side diffSide, beside *source.Source) (*source.Source, error) {
	switch {
	case side.Source == "" || side.Source == "live":
		return s.openSource(source.Config{NeedLive: side.Source == "live", Beside: beside})
	case side.isURL():
		paths, err := s.pastPaths()
		if err != nil {
			return nil, err
		}
		return s.openEndpoints([]string{side.Source}, source.Config{Beside: beside, From: paths})
	}
	return s.openVerified(side.Source, beside)
}

func (s *session) printDifference(d inspect.Difference) error {
	s.printf("%-7s %s", d.Action, d.Key)
	s.printFieldChanges(d.Fields, d.Note)
	return nil
}

func (s *session) printDiffSummary(sides [2]diffSide, summary inspect.DiffSummary, exact bool) {
	counts := fmt.Sprintf("%d added, %d removed, %d changed, %d the same", summary.Added, summary.Removed, summary.Changed, summary.Same)
	if summary.Differs() {
		s.printf("")
	}
	switch {
	case exact && summary.Differs():
		s.printf("%s and %s DISAGREE at revision %d: %s.", sides[0].Source, sides[1].Source, sides[0].Revision, counts)
	case exact:
		s.printf("%s and %s agree on all %s at revision %d.", sides[0].Source, sides[1].Source, amount.Count(summary.Same, "key"), sides[0].Revision)
	default:
		s.printf("From %s to %s: %s.", sides[0], sides[1], counts)
	}
	if summary.Hidden > 0 {
		s.printf("Routine churn in %s is hidden; --all shows it.", amount.Count(summary.Hidden, "key"))
	}
}

func (s *session) streamDiffJSON(sides [2]diffSide, exact bool) (show func(inspect.Difference) error, finish func(inspect.DiffSummary)) {
	from, to := escapeJSON(compactJSON(sides[0])), escapeJSON(compactJSON(sides[1]))
	stream := &jsonStream{s: s, opening: fmt.Sprintf("{\n  \"from\": %s,\n  \"to\": %s,\n  \"exact\": %t,\n  \"differences\": [", from, to, exact)}
	return func(d inspect.Difference) error { return stream.add(d) }, func(summary inspect.DiffSummary) { stream.finish(summary) }
}
