package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// DeletionBegan says when the first of the deletions that an undelete found began.
func DeletionBegan(out *terminal.Terminal, found *timeline.Found) {
	when := describeTimeInProse(found.Began)
	switch {
	case when == "":
	case found.ByTimestamp:
		out.Sayf("The deletion began %s, by its deletionTimestamp.", when)
	case isVague(found.Began):
		out.Sayf("The deletion began %s.", when)
	default:
		out.Sayf("The deletion began %s, with revision %d.", when, found.Revision+1)
	}
}

// EvidenceKept says where the copy of an undelete's evidence is.
func EvidenceKept(out *terminal.Terminal, kept backup.Kept) {
	out.SayCommand("A private copy of the evidence, "+amount.Size(kept.Size)+", is kept. To read it again, add", shell.Join("--from", kept.Dir))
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

// WarnOfFreePages is for a dry run, which keeps nothing: the copies that it shows may be gone before the real run.
func WarnOfFreePages(out *terminal.Terminal, copies []plan.Copy, invocation Invocation) {
	if !slices.ContainsFunc(copies, func(c plan.Copy) bool { return c.FreePages }) {
		return
	}
	out.Sayf("warning: copies in a running member's free pages are written over within seconds on a busy cluster, and a dry run keeps none")
	out.SayCommand("Keep them now, and then add --from free-pages.db:", invocation.LookCommand("snapshot", "save", "free-pages.db"))
}
