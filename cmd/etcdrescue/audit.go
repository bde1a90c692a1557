package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func auditCommand() *cli.Command {
	return &cli.Command{
		Name: "audit", Category: groupKeep, Usage: "see what was done, by whom and why",
		Description: "Examples:\n  etcdrescue audit list\n  etcdrescue audit show last",
		Subcommands: []*cli.Command{
			{
				Name: "list", Usage: "list the operations, oldest first", Description: "Examples:\n  etcdrescue audit list -o json",
				Flags: []cli.Flag{outputFlag()}, Action: action(listAudit),
			},
			{
				Name: "show", Usage: "show every record of one operation", ArgsUsage: "ID|last", Description: "Examples:\n  etcdrescue audit show last",
				Flags: []cli.Flag{outputFlag()}, Action: action(showAudit),
			},
			{
				Name: "verify", Usage: "check the log's hash chain, and every backup against it",
				Description: "The exit code is 3 if anything was edited, cut or reordered. Whoever can write the state folder can\n" +
					"also rewrite the whole chain: only an audit head that you kept elsewhere, given as --head, proves that nobody has.\n\n" +
					"Examples:\n  etcdrescue audit verify\n  etcdrescue audit verify --head \"$(cat head-from-the-ticket)\"",
				Flags:  []cli.Flag{&cli.StringFlag{Name: "head", Usage: "the log must hold the record with this `HASH`"}, outputFlag()},
				Action: action(verifyAudit),
			},
		},
	}
}

// startAudit checks that an audit command was given so many arguments, and reads the log.
func (s *session) startAudit(args int) (backup.State, *audit.Log, error) {
	state, err := s.state()
	if err = cmp.Or(s.wantArgs(args, args), err); err != nil {
		return state, nil, err
	}
	log, err := audit.Read(state.Dir)
	if err == nil && len(log.Damage) > 0 {
		s.sayf("warning: the audit log is damaged, so this may be incomplete; see `etcdrescue audit verify`: %s", log.Damage[0])
	}
	return state, log, err
}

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
	command, reason := shorten(fullCommand, most), shorten(o.Reason, most)
	return []string{o.Operation, o.Time.UTC().Format(time.DateTime), status, o.User, command, reason}, command != fullCommand || reason != o.Reason
}

// listedText bounds a command or a reason in the list, as the longest sets the width of every row.
const listedText = 50

func listAudit(s *session) error {
	state, log, err := s.startAudit(0)
	if err != nil {
		return err
	}
	summaries, rows, anyCut := []operationSummary{}, [][]string{}, false
	for _, o := range log.Operations() {
		summary := summarize(o)
		row, wasCut := summary.row(listedText)
		summaries, rows, anyCut = append(summaries, summary), append(rows, row), anyCut || wasCut
	}
	switch {
	case s.wantsJSON():
		return s.printJSON(struct {
			Operations []operationSummary `json:"operations"`
		}{summaries})
	case len(rows) == 0:
		s.sayf("No operations are recorded in %s.", state.Dir)
		return nil
	}
	err = s.printTable(operationHeader, rows)
	if anyCut {
		s.sayf("Text that ends in … was cut; `etcdrescue audit show ID` prints all of it.")
	}
	return err
}

func showAudit(s *session) error {
	state, log, err := s.startAudit(1)
	if err != nil {
		return err
	}
	o, err := log.Find(s.Args().First())
	if err != nil {
		return withHint(err, "`etcdrescue audit list` shows them")
	}
	if s.wantsJSON() {
		return s.printJSON(struct {
			operationSummary
			Records []*audit.Record `json:"records"`
		}{summarize(o), o.Records})
	}
	s.printField("Operation", o.ID)
	s.printLines(tonePlain, s.screen.fitCommand("Command:   ", shell.Join(o.Records[0].Command...)))
	s.printField("Status", string(o.Status))
	s.printField("Undone by", o.UndoneBy)
	for _, record := range o.Records {
		s.printRecord(record, state.OperationDir(o.ID))
	}
	if o.Open() {
		s.printf("")
		s.printProse("Run its command again to finish it, or take it back:")
		s.printCommand("  ", s.undoLine(o.ID))
	}
	return nil
}

func (s *session) printField(name, value string) {
	if value != "" {
		s.printLines(tonePlain, s.screen.fit(fmt.Sprintf("%-11s ", name+":"), strings.Repeat(" ", 12), value))
	}
}

func (s *session) printRecord(r *audit.Record, dir string) {
	s.printf("")
	s.printField("Record", fmt.Sprintf("%d, %s at %s", r.Sequence, r.Event, r.Time.Format(time.RFC3339)))
	s.printField("By", r.User+" on "+r.Host)
	s.printField("Reason", r.Reason)
	if r.Revision > 0 {
		s.printField("Cluster", fmt.Sprintf("%s at %s, revision %d", r.Cluster, strings.Join(r.Endpoints, ","), r.Revision))
	}
	s.printField("Plan", r.Digest)
	s.printField("Approver", r.ApprovedBy)
	if r.Overwrite {
		s.printField("Overwrite", "allowed with --overwrite")
	}
	s.printField("Outcome", string(r.Status))
	s.printField("Message", r.Message)
	s.printField("Fenced", strings.Join(r.Fenced, ", "))
	for _, o := range r.Accepted {
		if o.Proof != "" {
			s.printField("Satisfied", o.Guard+": "+o.Proof)
		} else {
			s.printField("Accepted", o.Guard+" on "+o.Key)
		}
	}
	for _, o := range r.Objections {
		s.printField("Objection", o.Guard+" on "+o.Key)
	}
	if r.Snapshot != nil {
		path := filepath.Join(dir, r.Snapshot.Name)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			path += " (since removed)"
		}
		s.printField("Snapshot", path)
	} else if r.NoSnapshot {
		s.printField("Snapshot", "skipped with --no-snapshot")
	}
	if r.Backup != nil {
		s.printField("Backup", filepath.Join(dir, r.Backup.Name))
		s.printField("SHA-256", r.Backup.SHA256)
	}
	for _, change := range r.Changes {
		s.printChange(backup.Action(change.Action), change.Key)
	}
	for _, transaction := range r.Made {
		when := "at an unknown revision"
		if transaction.Revision > 0 {
			when = fmt.Sprintf("at revision %d", transaction.Revision)
		}
		s.printField("Made", fmt.Sprintf("%s: %s", when, describeChanges(transaction.Changes)))
	}
	for _, key := range r.Unsure {
		s.printField("Unsure", key)
	}
}

func verifyAudit(s *session) error {
	state, err := s.state()
	if err = cmp.Or(s.wantArgs(0, 0), err); err != nil {
		return err
	}
	if s.IsSet("head") && s.String("head") == "" {
		return usagef("the hash after --head is empty")
	}
	s.busy("verifying " + state.Dir)
	v, err := state.Verify(s.String("head"))
	switch {
	case err != nil:
		return err
	case s.wantsJSON():
		if err := s.printJSON(v); err != nil {
			return err
		}
	default:
		s.printVerification(state.Dir, v)
	}
	if len(v.Problems) > 0 {
		return errFound
	}
	return nil
}

func (s *session) printVerification(dir string, v backup.Verification) {
	for _, problem := range v.Problems {
		s.printWrappedAs(toneDanger, "Problem: ", "  ", problem)
	}
	for _, note := range v.Notes {
		s.printWrapped("Note: ", "  ", note)
	}
	switch {
	case len(v.Problems) > 0:
		s.printProse("Found %s in %s.", amount.Count(len(v.Problems), "problem"), dir)
	case v.Records == 0:
		s.printProse("No operations are recorded in %s.", dir)
	default:
		s.printProse("The chain of %s is whole, and the backups of %s match it.", amount.Count(v.Records, "record"), amount.Count(v.Operations, "operation"))
		s.printf("Audit head: %s", v.Head)
		s.printProse("Keep the head elsewhere: whoever can write the state folder can rewrite the whole chain.")
	}
}
