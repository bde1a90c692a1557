package view

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

type operationSummary struct {
	Operation string       `json:"operation"`
	Status    audit.Status `json:"status"`
	Time      time.Time    `json:"time"`
	User      string       `json:"user"`
	Command   []string     `json:"command"`
	Reason    string       `json:"reason"`
	UndoneBy  string       `json:"undoneBy,omitempty"`
}

func summarize(o *audit.Operation) operationSummary {
	first := o.Records[0]
	return operationSummary{o.ID, o.Status, first.Time, first.User, first.Command, first.Reason, o.UndoneBy}
}

var operationHeader = []string{"OPERATION", "TIME (UTC)", "STATUS", "USER", "COMMAND", "REASON"}

// row goes under operationHeader. It cuts the command and the reason to most characters, and says whether it did.
func (o operationSummary) row(most int) (cells []string, wasCut bool) {
	status := string(o.Status)
	if o.UndoneBy != "" {
		status += ", undone"
	}
	fullCommand := shell.Join(o.Command...)
	command, reason := terminal.Shorten(fullCommand, most), terminal.Shorten(o.Reason, most)
	return []string{o.Operation, moment.Format(o.Time), status, o.User, command, reason}, command != fullCommand || reason != o.Reason
}

// listedText bounds a command or a reason in the list, as the longest sets the width of every row.
const listedText = 50

// OperationsJSON prints a summary of each operation.
func OperationsJSON(out *terminal.Terminal, operations []*audit.Operation) {
	summaries := []operationSummary{}
	for _, o := range operations {
		summaries = append(summaries, summarize(o))
	}
	out.PrintJSON(map[string][]operationSummary{"operations": summaries})
}

// Operations prints a row for each operation of the state folder at dir.
func Operations(out *terminal.Terminal, operations []*audit.Operation, dir string) {
	if len(operations) == 0 {
		out.Sayf("No operations are recorded in %s.", dir)
		return
	}
	var rows [][]string
	anyCut := false
	for _, o := range operations {
		row, wasCut := summarize(o).row(listedText)
		rows = append(rows, row)
		anyCut = anyCut || wasCut
	}
	out.PrintTable(operationHeader, rows)
	if anyCut {
		out.Sayf("Text that ends in … was cut; `etcdrescue audit show ID` prints all of it.")
	}
}

// OperationJSON prints an operation's summary, with its records.
func OperationJSON(out *terminal.Terminal, o *audit.Operation) {
	out.PrintJSON(struct {
		operationSummary
		Records []*audit.Record `json:"records"`
	}{summarize(o), o.Records})
}

// Operation prints every record of an operation, whose files are in dir.
func Operation(out *terminal.Terminal, o *audit.Operation, dir string, invocation Invocation) {
	printField(out, "Operation", o.ID)
	out.PrintLines(terminal.Plain, out.Screen.FitCommand("Command:   ", shell.Join(o.Records[0].Command...)))
	printField(out, "Status", string(o.Status))
	printField(out, "Undone by", o.UndoneBy)
	for _, record := range o.Records {
		printRecord(out, record, dir)
	}
	if o.Open() {
		out.Printf("")
		out.PrintProse("Run its command again to finish it, or take it back:")
		out.PrintCommand("  ", invocation.undo(o.ID))
	}
}

func printField(out *terminal.Terminal, name, value string) {
	if value != "" {
		out.PrintLines(terminal.Plain, out.Screen.Fit(fmt.Sprintf("%-11s ", name+":"), strings.Repeat(" ", 12), value))
	}
}

func printRecord(out *terminal.Terminal, r *audit.Record, dir string) {
	out.Printf("")
	printField(out, "Record", fmt.Sprintf("%d, %s at %s", r.Sequence, r.Event, moment.Format(r.Time)))
	printField(out, "By", r.User+" on "+r.Host)
	printField(out, "Reason", r.Reason)
	if r.Revision > 0 {
		printField(out, "Cluster", fmt.Sprintf("%s at %s, revision %d", r.Cluster, strings.Join(r.Endpoints, ","), r.Revision))
	}
	printField(out, "Plan", r.Digest)
	printField(out, "Approver", r.ApprovedBy)
	if r.Overwrite {
		printField(out, "Overwrite", "allowed with --overwrite")
	}
	printField(out, "Outcome", string(r.Status))
	printField(out, "Message", r.Message)
	printField(out, "Fenced", strings.Join(r.Fenced, ", "))
	for _, o := range r.Accepted {
		if o.Proof != "" {
			printField(out, "Satisfied", o.Guard+": "+o.Proof)
		} else {
			printField(out, "Accepted", o.Guard+" on "+o.Key)
		}
	}
	for _, o := range r.Objections {
		printField(out, "Objection", o.Guard+" on "+o.Key)
	}
	if r.Snapshot != nil {
		path := filepath.Join(dir, r.Snapshot.Name)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			path += " (since removed)"
		}
		printField(out, "Snapshot", path)
	} else if r.NoSnapshot {
		printField(out, "Snapshot", "skipped with --no-snapshot")
	}
	printField(out, "Evidence", r.Evidence)
	for _, path := range r.Removed {
		printField(out, "Removed", path)
	}
	if r.Backup != nil {
		printField(out, "Backup", filepath.Join(dir, r.Backup.Name))
		printField(out, "SHA-256", r.Backup.SHA256)
	}
	for _, change := range r.Changes {
		printChange(out, backup.Action(change.Action), change.Key)
	}
	for _, transaction := range r.Made {
		when := "at an unknown revision"
		if transaction.Revision > 0 {
			when = fmt.Sprintf("at revision %d", transaction.Revision)
		}
		printField(out, "Made", fmt.Sprintf("%s: %s", when, describeChanges(transaction.Changes)))
	}
	for _, key := range r.Unsure {
		printField(out, "Unsure", key)
	}
}

// AuditVerification prints the outcome of checking the state folder at dir.
func AuditVerification(out *terminal.Terminal, dir string, v backup.Verification) {
	for _, problem := range v.Problems {
		out.PrintWrappedAs(terminal.Danger, "Problem: ", "  ", problem)
	}
	for _, note := range v.Notes {
		out.PrintWrapped("Note: ", "  ", note)
	}
	switch {
	case len(v.Problems) > 0:
		out.PrintProse("Found %s in %s.", amount.Count(len(v.Problems), "problem"), dir)
	case v.Records == 0:
		out.PrintProse("No operations are recorded in %s.", dir)
	default:
		out.PrintProse("The chain of %s is whole, and the backups of %s match it.", amount.Count(v.Records, "record"), amount.Count(v.Operations, "operation"))
		out.Printf("Audit head: %s", v.Head)
		out.PrintProse("Keep the head elsewhere: whoever can write the state folder can rewrite the whole chain.")
	}
}
