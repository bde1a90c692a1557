package view

import (
	"cmp"
	"fmt"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// SavedSnapshot prints what snapshot save wrote.
func SavedSnapshot(out *terminal.Terminal, path string, info backup.SnapshotInfo) {
	out.PrintProse("Saved %s: %s", path, describeSnapshot(info))
}

func describeSnapshot(info backup.SnapshotInfo) string {
	checksum := "checksum ok"
	if !info.Checksum {
		checksum = "no checksum, so only its structure was checked"
	}
	if info.Redacted {
		checksum += ", redacted"
	}
	if info.Sealed {
		checksum += ", sealed"
	}
	return fmt.Sprintf("revision %d, %s, %s, %s", info.Revision, amount.Count(info.Keys, "key"), amount.Size(info.Size), checksum)
}

// VerifiedBackup prints a backup that is whole.
func VerifiedBackup(out *terminal.Terminal, b inspect.VerifiedBackup) {
	if b.Archive != nil {
		verifiedArchive(out, b)
		return
	}
	out.PrintProse("Verified %s: %s", b.Path, describeSnapshot(b.SnapshotInfo))
	when := "at an unknown time"
	if !b.Time.IsZero() {
		when = "as of " + moment.Format(b.Time)
	}
	out.PrintLines(terminal.Plain, out.Screen.Fit("  ", "    ", "cluster "+cmp.Or(string(b.Cluster), "unknown")+", "+when))
	if b.KeysProved {
		out.Printf("  the keys open every encrypted value")
	}
}

func verifiedArchive(out *terminal.Terminal, b inspect.VerifiedBackup) {
	found := b.Archive
	out.PrintProse("Verified %s: revisions %d to %d, in %s with %s, %s.",
		b.Path, b.Oldest, b.Revision, amount.Count(found.Files, "file"), amount.Count(found.Bases, "base"), amount.Size(b.Size))
	lines := []string{fmt.Sprintf("cluster %s, from %s to %s", cmp.Or(string(b.Cluster), "unknown"), moment.Format(found.Since), moment.Format(b.Time))}
	switch {
	case !found.Opened:
		lines = append(lines, "it is sealed, so only its checksums were compared; --identity also replays it")
	case found.Replayed > 0:
		lines = append(lines, "the events lead from each base exactly to the next")
	}
	if found.Gap != nil {
		lines = append(lines, fmt.Sprintf("revisions %d to %d, before it, are not on record: %s", found.Gap.After+1, found.Gap.Until, found.Why))
	}
	for _, line := range lines {
		out.PrintLines(terminal.Plain, out.Screen.Fit("  ", "    ", line))
	}
}

// Pruned lists the files that were removed or, for a dry run, that would be.
func Pruned(out *terminal.Terminal, pruned []backup.Pruned, dryRun bool) {
	for _, file := range pruned {
		out.Printf("%s (%s)", file.Path, amount.Size(file.Size))
	}
	verb := "Removed"
	if dryRun {
		verb = "Would remove"
	}
	out.Printf("%s %s, %s.", verb, amount.Count(len(pruned), "file"), amount.Size(sizeOfPruned(pruned)))
}

// RestoredSnapshot says what snapshot restore made.
func RestoredSnapshot(out *terminal.Terminal, member backup.Member, revision int64) {
	out.PrintProse("Restored to %s as the member %s, at revision %d.", member.DataDir, member.Name, revision)
}
