package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// screenLines is how many lines of a timeline fit on one screen.
const screenLines = 40

// Record is where a timeline was read from.
type Record struct {
	Invocation
	// Selection is what was asked for, as a request of no kind.
	Selection plan.Spec
	// HasPast is set if more than etcd's own history was read.
	HasPast bool
}

// Timeline prints as much as fits a screen, and says how far back the record goes.
func Timeline(out *terminal.Terminal, found timeline.Timeline, options timeline.Options, record Record) {
	catalog, room := found.Catalog, screenLines
	if options.All {
		room = len(found.Entries)
	}
	all := timeline.Fold(found.Entries, room)
	lines, left := dropOldestLines(slices.Clone(all), room)
	rows, inferred := timelineRows(catalog, lines)
	if len(rows) == 0 {
		out.Printf("Nothing is on record there.")
	} else {
		out.PrintTable(timelineHeader, rows)
	}
	out.Printf("")
	if inferred {
		out.PrintProse(inferredRemark)
	}
	if left > 0 {
		out.PrintWrapped("", "", fmt.Sprintf("Not shown: %s, the oldest, with deletions left out last. Narrow the window, or add -o json.", amount.Count(left, "more line")))
	}
	if found.Hidden > 0 {
		out.PrintProse("Routine churn is hidden: %s. --all shows it.", amount.Count(found.Hidden, "change"))
	}
	printCoverage(out, found.Gaps, options.Since, record.HasPast)
	printWhoElse(out, found, options)
	suggestTakingBack(out, catalog, all, options, record)
}

var timelineHeader = []string{"TIME (UTC)", "REVISION", "ACTION", "WHAT"}

const inferredRemark = "A ? marks what is inferred, as the record does not prove it."

func timelineRows(catalog *registry.Catalog, lines []timeline.Line) (rows [][]string, inferred bool) {
	for _, line := range lines {
		head, action := line.Heads[0], string(line.Action)
		if head.Release != "" {
			action = "uninstall"
		}
		if head.Inferred {
			action += "?"
			inferred = true
		}
		rows = append(rows, []string{cmp.Or(describeTime(head.Moment), "unknown"), fmt.Sprint(head.Revision), action, describeLine(catalog, line)})
	}
	return rows, inferred
}

// dropOldestLines cuts the lines down to room, oldest first. It drops deletions only when nothing else is left to drop.
func dropOldestLines(lines []timeline.Line, room int) (kept []timeline.Line, left int) {
	left = max(0, len(lines)-room)
	excess := left
	for _, removals := range []bool{false, true} {
		lines = slices.DeleteFunc(lines, func(line timeline.Line) bool {
			drop := excess > 0 && line.Action.Removes() == removals
			if drop {
				excess--
			}
			return drop
		})
	}
	return lines, left
}

func printCoverage(out *terminal.Terminal, gaps []timeline.Gap, since time.Time, hasPast bool) {
	var described []string
	for _, gap := range gaps {
		described = append(described, DescribeGap(gap))
	}
	for _, text := range cut(described, shownRemarks) {
		out.PrintWrapped("", "", text)
	}
	switch {
	case len(gaps) > 0 && gaps[0].AfterRevision == 0:
		if !hasPast {
			out.PrintWrapped("", "", exit.ReachFurtherHint+".")
		}
	case since.IsZero():
		out.PrintProse("The record goes back to the cluster's first write.")
	default:
		out.PrintProse("The record goes back to before %s.", moment.Format(since))
	}
}

func describeLine(catalog *registry.Catalog, line timeline.Line) string {
	head := line.Heads[0]
	what, others := nameOf(catalog, head), map[string]bool{}
	for _, e := range line.Heads[1:] {
		others[e.Key] = true
	}
	delete(others, head.Key)
	if len(others) > 0 {
		what += " and " + amount.Count(len(others), "other")
	} else if len(line.Heads) > 1 {
		what += fmt.Sprintf(", %d times", len(line.Heads))
	}
	if len(line.Followers) > 0 {
		what += ", with " + describeCounts(catalog, line.Followers)
	}
	if head.By != "" {
		what += ", by " + head.By
	}
	if head.Left != "" {
		what += " (not selected: " + head.Left + ")"
	}
	return what
}

func nameOf(catalog *registry.Catalog, e *timeline.Entry) string {
	if e.Ref.Name == "" {
		return e.Key
	}
	if e.Release != "" {
		return fmt.Sprintf("Helm release %s -n %s", e.Release, e.Ref.Namespace)
	}
	return strings.Join(cluster.WordsOf(catalog, e.Ref), " ")
}

// describeCounts gives the largest counts first: "12 pods, 1 secret and 3 more".
func describeCounts(catalog *registry.Catalog, counts map[registry.Resource]int) string {
	const named = 4
	resources := slices.SortedFunc(maps.Keys(counts), func(a, b registry.Resource) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	var parts []string
	rest := 0
	for i, resource := range resources {
		name := resource.Plural()
		if t := catalog.Type(resource); t != nil && t.Singular != "" && counts[resource] == 1 {
			name = t.Singular
		}
		if i < named {
			parts = append(parts, fmt.Sprintf("%d %s", counts[resource], name))
		} else {
			rest += counts[resource]
		}
	}
	if rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(parts, ", "), rest)
	}
	return strings.Join(parts, ", ")
}

// printWhoElse helps with a --by that selects less than it was meant to.
func printWhoElse(out *terminal.Terminal, found timeline.Timeline, options timeline.Options) {
	if len(options.By) == 0 {
		return
	}
	if options.Authors.Requests == nil {
		out.PrintProse("Without --audit-log, authors are field managers, and deletions have none.")
	}
	if len(found.Authors) > 0 && !slices.ContainsFunc(found.Entries, func(e *timeline.Entry) bool { return e.Left == "" }) {
		out.PrintProse("The authors there are %s.", strings.Join(found.Authors, ", "))
	}
}
