package view

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// Salvage prints what was recovered from a database file.
func Salvage(out *terminal.Terminal, path string, report etcdstore.SalvageReport) {
	out.PrintProse("Wrote %s: revision %d, %s, from %s (%d found outside the tree).", path, report.Revision, amount.Count(report.Keys, "key"), amount.Count(report.Records, "record"), report.Strays)
	if len(report.Damage)+len(report.Doubtful) == 0 {
		out.Printf("No damage was found.")
		return
	}
	printLosses(out, report)
	suggestScan(out, path)
}

// KineSalvage prints what was recovered from kine's database, and how to put the new one in the place of replaces, unless that is empty.
func KineSalvage(out *terminal.Terminal, path, replaces string, report inspect.KineSalvage) {
	out.PrintProse("Wrote %s, a database for kine: revision %d, %s, from %s. It has no history.", path, report.Revision, amount.Count(report.Keys, "key"), amount.Count(report.Records, "row"))
	if report.Sound() {
		out.Printf("No damage was found.")
		return
	}
	if report.Whole {
		out.Printf("The damage cost no key its newest value.")
	}
	printLosses(out, report.SalvageReport)
	printSalvageList(out, "Lost, unless their last change was a deletion. `restore --from` brings them back from a backup:", report.Lost)
	printRetained(out, report.Retained, report.Withheld)
	suggestScan(out, path)
	if replaces == "" {
		return
	}
	// The old log must go too: SQLite would replay it into the new file.
	aside := filepath.Join(filepath.Dir(replaces), "damaged")
	out.PrintProse("Then, with the service stopped, put it in place:")
	out.PrintCommand("  ", strings.Join([]string{
		shell.Join("mkdir", aside),
		shell.Join("mv", replaces) + " " + shell.Quote(aside),
		fmt.Sprintf(`for log in %[1]s-wal %[1]s-shm; do test ! -e "$log" || mv "$log" %[2]s; done`, shell.Quote(replaces), shell.Quote(aside)),
		shell.Join("cp", path, replaces),
	}, " && "))
}

func printRetained(out *terminal.Terminal, retained, withheld []string) {
	printSalvageList(out, "Set to Retain, so that no data is erased because a claim is missing. Set each back once its claim is bound:", retained)
	printSalvageList(out, "Left out, as they cannot be read to be set to Retain. Their data stays; `restore` can bring each back once its claim is there:", withheld)
}

func printLosses(out *terminal.Terminal, report etcdstore.SalvageReport) {
	var gaps, doubts []string
	for _, gap := range report.Gaps {
		span := fmt.Sprintf("revisions %d to %d", gap.From, gap.To)
		if gap.To == 0 {
			span = fmt.Sprintf("revisions from %d on", gap.From)
		}
		gaps = append(gaps, fmt.Sprintf("%s: %d known to be lost", span, gap.Missing))
	}
	for _, d := range report.Doubtful {
		doubts = append(doubts, fmt.Sprintf("%s (revision %d): %s", d.Key, d.Revision, d.Reason))
	}
	printSalvageList(out, "Damage:", report.Damage)
	printSalvageList(out, "A key written in these revisions may be missing or out of date, and one deleted in them may be back:", gaps)
	printSalvageList(out, "Doubtful keys:", doubts)
}

func printSalvageList(out *terminal.Terminal, title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	out.Printf("")
	out.PrintProse("%s", title)
	for _, line := range cut(lines, shownRemarks) {
		out.Printf("  %s", line)
	}
}

func suggestScan(out *terminal.Terminal, path string) {
	out.Printf("")
	out.PrintLines(terminal.Plain, out.Screen.FitCommand("Before restoring it, look it over:", shell.Join("etcdrescue", "scan", "--snapshot", path)))
}

// MemberDamage is a line for each broken part of a member's folder.
func MemberDamage(m past.Member) []string {
	lines := []string{}
	for _, broken := range m.Broken {
		lines = append(lines, fmt.Sprintf("the %s: %s", broken.Part, broken.Text))
	}
	return lines
}

// Fragment says that a salvage had no whole database to start from.
func Fragment(out *terminal.Terminal, path string) {
	out.PrintWrappedAs(terminal.Danger, "", "", path+" is a FRAGMENT of the cluster: it lacks every key that is older than the WAL and has no other copy here.")
	out.Printf("")
}

// MemberFolders says how far each folder reaches, and what is broken in it.
func MemberFolders(out *terminal.Terminal, report inspect.MemberSalvage) {
	for _, m := range report.Members {
		database := "its database cannot be used as it is"
		if m.Revision > 0 {
			database = fmt.Sprintf("its database is at entry %d (revision %d)", m.Applied, m.Revision)
		}
		out.PrintWrapped("", "  ", fmt.Sprintf("%s reaches raft entry %d of term %d, and %s.", m.Path, m.Index, m.Term, database))
		for _, line := range MemberDamage(m) {
			out.PrintWrapped("  Broken: ", "    ", line)
		}
		if len(m.Broken) == 0 {
			out.Printf("  No damage was found.")
		}
	}
	if len(report.NeverStarted) > 0 {
		out.PrintProse("Of the cluster's %d members, %s was added and never started, but counts towards the quorum. A cluster that is restored from a snapshot does not have it.",
			report.Voters, strings.Join(report.NeverStarted, " and "))
	}
	if len(report.Members) > 1 {
		out.PrintProse("Furthest ahead: %s", report.Ahead)
	}
}

// MemberSalvage prints what was recovered from members' folders.
func MemberSalvage(out *terminal.Terminal, path string, report inspect.MemberSalvage) {
	var used, notes []string
	for _, origin := range report.Used {
		if origin.Kind != past.History {
			used = append(used, origin.String())
		}
	}
	for _, note := range report.Notes {
		notes = append(notes, note.String())
	}
	out.Printf("")
	out.PrintProse("Wrote %s: revision %d, %s.", path, report.Revision, amount.Count(report.Keys, "key"))
	if report.Exact {
		out.Printf("It is exactly the state at that revision, and no acknowledged write came later.")
	}
	printSalvageList(out, "It is not exact:", report.Doubts)
	if report.Unchecked > 0 && report.Exact {
		out.PrintProse("Older than the WAL, and in no backup: %s. A database has no checksums, so a flipped bit in one would not show.", amount.Count(report.Unchecked, "key"))
	}
	printRetained(out, report.Retained, report.Withheld)
	printSalvageList(out, "Read from:", slices.Compact(used))
	printSalvageList(out, "Notes:", notes)
	printSalvageList(out, "Possibly out of date:", report.Stale)
	printSalvageList(out, "Known to have existed, with no copy left:", report.Lost)
	if !report.Exact {
		printSalvageList(out, "If you know that these are this cluster's, salvage again with --accept other-cluster:", report.Unproved)
	}
	suggestScan(out, path)
}
