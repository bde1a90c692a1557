package view

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// printKept says what a run stored beside its backup and until when, and what it removed as expired.
func printKept(out *terminal.Terminal, kept []backup.Item, pruned []backup.Pruned) {
	if len(pruned) > 0 {
		out.PrintProse("Removed from the state folder, as expired: %s, %s.", amount.Count(len(pruned), "file"), amount.Size(sizeOfPruned(pruned)))
	}
	if len(kept) == 0 {
		return
	}
	var kinds []string
	for _, item := range kept {
		kinds = append(kinds, "the "+string(item.Kind))
	}
	what := english.WordSeries(kinds, "and")
	if kept[0].Sealed {
		what += ", sealed"
	}
	if kept[0].Expires.IsZero() {
		out.PrintProse("Kept in the state folder, never to expire: %s.", what)
	} else {
		out.PrintProse("Kept in the state folder, to expire at %s: %s.", moment.Format(kept[0].Expires), what)
	}
}

func sizeOfPruned(pruned []backup.Pruned) (total int64) {
	for _, file := range pruned {
		total += file.Size
	}
	return total
}

// Listing prints what some places hold or, if stateDir is set, what that does.
func Listing(out *terminal.Terminal, listing backup.Listing, stateDir string) {
	if len(listing.Items) == 0 {
		out.Sayf("Nothing is kept in %s.", cmp.Or(stateDir, "those places"))
		return
	}
	var rows [][]string
	for _, item := range listing.Items {
		path, expiry := item.Path, "-"
		if stateDir != "" {
			path = strings.TrimPrefix(path, stateDir+string(filepath.Separator))
			expiry = describeExpiry(item)
		}
		when := "-"
		if !item.Time.IsZero() {
			when = moment.Format(item.Time)
		}
		cluster, _, _ := strings.Cut(string(item.Cluster), "-")
		rows = append(rows, []string{when, describeKind(item), describeRevisions(item), amount.Size(item.Size), cmp.Or(cluster, "-"), expiry, path})
	}
	out.PrintTable([]string{"TIME (UTC)", "KIND", "REVISIONS", "SIZE", "CLUSTER", "EXPIRES", "PATH"}, rows)
	if stateDir != "" {
		out.PrintProse("They take %s in %s.", amount.Size(listing.Size), stateDir)
	}
	if slices.ContainsFunc(listing.Items, func(item backup.Item) bool { return describeExpiry(item) == expired }) {
		out.Sayf("The next change removes what has expired, and so does `etcdrescue snapshot prune`.")
	}
}

const expired = "expired"

func describeExpiry(item backup.Item) string {
	switch {
	case item.Kind == backup.ArchiveItem:
		return "as it ages"
	case item.Held:
		return "held: unfinished"
	case item.Expires.IsZero():
		return "never"
	case item.Expires.Before(time.Now()):
		return expired
	}
	return moment.Format(item.Expires)
}

func describeKind(item backup.Item) string {
	kind := string(item.Kind)
	if item.Redacted {
		kind += ", redacted"
	}
	if item.Sealed {
		kind += ", sealed"
	}
	return kind
}

func describeRevisions(item backup.Item) string {
	switch {
	case item.Revision == 0:
		return "-"
	case item.Oldest == 0 || item.Oldest == item.Revision:
		return fmt.Sprint(item.Revision)
	}
	return fmt.Sprintf("%d-%d", item.Oldest, item.Revision)
}
