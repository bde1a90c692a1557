package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// History prints the revisions of a key. hasPast is set if more than etcd's own history was read.
func History(out *terminal.Terminal, history inspect.History, hasPast, oneLine bool) {
	out.Printf("%s", history.Key)
	if history.Compacted > 0 && hasPast {
		out.Printf("The record goes back to revision %d.", history.Compacted)
	} else if history.Compacted > 0 {
		out.Printf("Compaction cut history off at revision %d.", history.Compacted)
	}
	for _, gap := range history.Gaps {
		out.PrintWrapped("", "", DescribeGap(gap))
	}
	for _, r := range history.Revisions {
		if oneLine {
			out.PrintLines(terminal.Plain, out.Screen.Fit("", "  ", revisionHeading(r)+summarizeFields(r)))
			continue
		}
		out.Printf("")
		out.PrintLines(terminal.Heading, out.Screen.Fit("", "  ", revisionHeading(r)))
		printFieldChanges(out, r.Fields, r.Note)
	}
	if history.Hidden > 0 {
		out.Printf("")
		out.Printf("Left out: %s of status alone.", amount.Count(history.Hidden, "write"))
	}
}

func revisionHeading(r inspect.Revision) string {
	heading := fmt.Sprintf("revision %d: %s", r.Revision, r.Action)
	if r.By != "" && r.Manager != "" {
		heading += " by " + r.By + " (" + r.Manager + ")"
	} else if who := cmp.Or(r.By, r.Manager); who != "" {
		heading += " by " + who
	}
	if r.Operation != "" {
		heading += " (operation " + r.Operation + ")"
	}
	if when := describeTimeInProse(r.Moment); when != "" {
		heading += " " + when
	}
	if r.Owner != "" {
		heading += " in fields managed by " + r.Owner
	}
	if r.Action == inspect.Kept && r.Version > 1 {
		heading += fmt.Sprintf(", after %s that history no longer has", amount.Count(int(r.Version-1), "write"))
	}
	if r.UID != "" && r.Action != inspect.Updated {
		heading += fmt.Sprintf(" (uid %s)", r.UID)
	}
	if r.Inferred {
		heading += " (inferred)"
	}
	return heading
}

// summarizeFields is the end of a revision's one line.
func summarizeFields(r inspect.Revision) string {
	const named = 3
	var paths []string
	for _, f := range r.Fields[:min(len(r.Fields), named)] {
		paths = append(paths, f.Path)
	}
	switch {
	case len(r.Fields) > named:
		return fmt.Sprintf(": %s and %d more", strings.Join(paths, ", "), len(r.Fields)-named)
	case len(paths) > 0:
		return ": " + strings.Join(paths, ", ")
	case r.Note != "":
		return ": " + r.Note
	}
	return ""
}
