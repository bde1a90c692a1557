package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Result is how a change ended.
type Result struct {
	recover.Result
	Invocation Invocation
	// PlanOut is the file in which a dry run saved its plan, if it was asked to.
	PlanOut string
	// Saved is set if a saved plan was carried out. No flag can then lift an objection.
	Saved bool
}

func (r Result) canBeUndone() bool {
	return r.Undoable && (r.Status.Finished() || r.Status == audit.Partial || r.Status == audit.Unknown)
}

// PrintJSON prints the result, and says how to take it back on standard error.
func (r Result) PrintJSON(out *terminal.Terminal) {
	if r.canBeUndone() {
		out.SayCommand("To take it back:", r.Invocation.undo(r.Operation))
	}
	out.PrintJSON(r.Result)
}

// Print prints it as text.
func (r Result) Print(out *terminal.Terminal) {
	printObjections(out, r.Objections)
	if !r.Saved {
		printWaysOn(out, r.Objections)
	}
	printMemberSpace(out, r.Members)
	switch {
	case r.Status == audit.Planned:
		out.Printf("This was a dry run: nothing was changed.")
	case r.Status == audit.Done && r.Operation == "":
		out.Printf("There is nothing to do: nothing was changed.")
	case r.Status == audit.Incomplete && r.Operation == "":
		out.Printf("Nothing more can be done: nothing was changed.")
	case r.Status.Finished() || r.canBeUndone():
		out.PrintProseAs(terminal.Heading, "Operation %s is %s: %s.", r.Operation, r.Status, r.describeWork())
	}
	if r.Operation != "" && r.Status.Finished() {
		out.PrintListAs(terminal.Caution, unwrittenTitle, describeUnwritten(r.Unwritten))
	}
	for _, note := range cut(r.Notes, shownRemarks) {
		out.PrintWrapped("Note: ", "  ", note)
	}
	out.PrintListAs(terminal.Danger, "Not as was asked", describeUnmet(r.Unmet))
	if len(r.Recovery) > 0 && r.Status != audit.Refused {
		if r.Status != audit.Planned && len(r.Unmet) == 0 {
			out.PrintListAs(terminal.Danger, "Lost to the purge", cut(r.Lost, shownKeys))
		}
		out.Printf("To bring back what was purged:")
		for _, command := range r.Recovery {
			out.PrintCommand("  ", command)
		}
	}
	if r.Status != audit.Refused {
		printMissing(out, r.Missing)
	}
	if r.PlanOut != "" && r.Status == audit.Planned {
		out.PrintProse("The plan is saved in %s.", r.PlanOut)
		out.Printf("Digest: %s", r.Digest)
		out.Printf("To carry it out, add --reason TEXT to:")
		out.PrintCommand("  ", r.Invocation.ChangeCommand("apply", r.PlanOut, "--digest", r.Digest))
	}
	printKept(out, r.Kept, r.Pruned)
	if r.AuditHead != "" {
		out.Printf("Audit head: %s", r.AuditHead)
	}
	if r.canBeUndone() {
		out.Printf("To take it back:")
		out.PrintCommand("  ", r.Invocation.undo(r.Operation))
	}
}

func (r Result) describeWork() string {
	if len(r.Members) == 0 {
		return describeChanges(r.Changes)
	}
	var freed int64
	for _, member := range r.Members {
		freed += max(member.Before-member.After, 0)
	}
	return fmt.Sprintf("freed %s on %s", amount.Size(freed), amount.Count(len(r.Members), "member"))
}

func describeUnmet(unmet []plan.Unmet) (lines []string) {
	for _, u := range unmet {
		line := u.Key + ": " + strings.ReplaceAll(string(u.Why), "-", " ")
		if u.By != "" {
			line += " by " + u.By
		}
		lines = append(lines, line)
	}
	return cut(lines, shownKeys)
}

func printMissing(out *terminal.Terminal, missing []plan.Missing) {
	var commands []string
	for _, m := range missing {
		if m.Command != "" && !slices.Contains(commands, m.Command) {
			commands = append(commands, m.Command)
		}
	}
	if len(commands) > 0 {
		out.PrintProse("To bring what these objects need, and this cluster lacks:")
	}
	for _, command := range commands {
		out.PrintCommand("  ", command)
	}
}

func describeChanges(changes []audit.Change) string {
	counts := map[backup.Action]int{}
	for _, change := range changes {
		counts[backup.Action(change.Action)]++
	}
	var parts []string
	for _, action := range []backup.Action{backup.Delete, backup.Create, backup.Update} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%sd %s", action, amount.Count(counts[action], "key")))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "this run changed no key")
}

func printMemberSpace(out *terminal.Terminal, members []recover.MemberSpace) {
	if len(members) == 0 {
		return
	}
	var rows [][]string
	for _, m := range members {
		rows = append(rows, []string{m.Name, m.Endpoint, amount.Size(m.Before), amount.Size(m.After)})
	}
	out.PrintTable([]string{"MEMBER", "ENDPOINT", "BEFORE", "AFTER"}, rows)
}
