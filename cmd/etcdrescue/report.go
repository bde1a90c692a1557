package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/handover"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

// The most that a report shows.
const (
	reportedLines      = 25  // lines of the timeline
	reportedOperations = 200 // operations, the newest
	reportedText       = 300 // characters of a command or a reason
)

func reportCommand() *cli.Command {
	return &cli.Command{
		Name: "report", Category: groupKeep, Usage: "write one HTML page for a ticket: findings, timeline, members and operations",
		Description: "The page loads nothing, and holds no value of a Secret, a ConfigMap or an environment variable. The exit code is 0\n" +
			"once it is written, whatever it says. --since, --until, --from and --audit-log apply to its timeline.\n\nExamples:\n" +
			"  etcdrescue report --out incident.html --since 6h\n  etcdrescue report --out backup.html --snapshot backup.db",
		Flags: windowFlags(
			&cli.StringFlag{Name: "out", Usage: "write the page to a new `FILE`; required"},
			stuckAfterFlag(), ignoreFlag(), nodeReportFlag(), auditLogFlag(), skipHashCheckFlag(), outputFlag()),
		Action: action(runReport),
	}
}

func runReport(s *session) (err error) {
	path := s.String("out")
	if path == "" {
		return usagef("report needs --out FILE.html")
	}
	if err := cmp.Or(s.wantArgs(0, 0), durable.Absent(path)); err != nil {
		return err
	}
	ignored, err := s.ignoreRules()
	if err != nil {
		return err
	}
	var options timeline.Options
	if options.Since, options.Until, err = s.window(); err != nil {
		return err
	}
	if options.Authors.Requests, err = s.readAPIAuditLogs(options.Since); err != nil {
		return err
	}
	index, err := s.loadIndexWith(source.Config{AllHistory: true}, nil)
	if err != nil {
		return err
	}
	result := s.scan(index, nil, ignored)
	page := handover.Page{
		Source: s.sourceName(index), Cluster: string(index.Identity()), Revision: result.Revision, Keys: result.Keys,
		Time: result.Time, Written: time.Now(), Tool: version(), Report: result.Report, Ignored: result.Ignored, Name: reportNames(index), StepLabel: stepLabel,
		Datastore: s.reportDatastore(index), Past: s.reportPast(options), Operations: s.reportOperations(index),
	}
	verdict, problems, notes := result.verdict()
	if page.Verdict = verdict; notes > 0 {
		page.Verdict += ", and " + amount.Count(notes, "note")
	}
	// An interrupt must end the command, and not give a page with parts missing.
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if err := writePage(path, page); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	if s.wantsJSON() {
		return s.printJSON(struct {
			Path     string `json:"path"`
			Problems int    `json:"problems"`
			Notes    int    `json:"notes"`
		}{path, problems, notes})
	}
	s.printProse("Wrote %s. %s.", path, page.Verdict)
	s.printProse("It has names, and quotes Events and conditions: read it before you pass it on.")
	return nil
}

func reportNames(index *cluster.Index) func(key string) handover.Name {
	return func(key string) handover.Name {
		ref, isObject := index.Store.Layout.Parse(key)
		if !isObject {
			return handover.Name{Object: key}
		}
		return handover.Name{Object: index.Words(key)[0], Namespace: ref.Namespace}
	}
}

// writePage also escapes invisible characters. html/template passes them through, and they can reverse or hide the text around them.
func writePage(path string, page handover.Page) error {
	var html bytes.Buffer
	if err := handover.Write(&html, page); err != nil {
		return err
	}
	return durable.Create(durable.OS{}, path, func(w io.Writer) error {
		var safe bytes.Buffer
		for line := range strings.SplitSeq(html.String(), "\n") {
			safe.WriteString(escape(line) + "\n")
		}
		_, err := safe.WriteTo(w)
		return err
	}, nil)
}

// partFailure warns that a part of the report could not be read, and gives the text that the page shows in its place.
// On an unhealthy cluster the other parts are still worth writing.
func (s *session) partFailure(part string, err error) string {
	if err == nil || s.ctx.Err() != nil {
		return ""
	}
	s.sayf("warning: the report lacks %s: %v", part, err)
	return err.Error()
}

func (s *session) reportDatastore(index *cluster.Index) (d handover.Datastore) {
	if s.health != nil {
		d.Members = handover.Table{Header: memberHeader, Rows: memberRows(memberStatuses(s.health), index.Status.Kine)}
	}
	for _, alarm := range index.Status.Alarms {
		d.Alarms = append(d.Alarms, string(alarm))
	}
	s.busy("measuring")
	var err error
	d.Stats, err = registry.StartOver(s.ctx, index.Store, 0, func(store *registry.Store) (inspect.Stats, error) { return inspect.Measure(s.ctx, store, 1) })
	d.Failure = s.partFailure("the sizes", err)
	return d
}

func (s *session) reportPast(options timeline.Options) (p handover.Past) {
	s.busy("reading the past")
	err := s.cluster.ReadPast(s.ctx, func(store *registry.Store, record *past.Past) (err error) {
		options.Authors.Own = s.ownWrites(store)
		p.Timeline, err = timeline.Read(s.ctx, store, record, options)
		return err
	})
	if err != nil {
		return handover.Past{Failure: s.partFailure("the timeline", err)}
	}
	lines, left := dropOldestLines(timeline.Fold(p.Timeline.Entries, reportedLines), reportedLines)
	rows, inferred := timelineRows(p.Timeline.Catalog, lines)
	p.Lines = handover.Table{Header: timelineHeader, Rows: rows}
	if inferred {
		p.Remarks = append(p.Remarks, inferredRemark)
	}
	if left > 0 {
		p.Remarks = append(p.Remarks, fmt.Sprintf("Not listed: %s, the oldest, with deletions left out last.", amount.Count(left, "more line")))
	}
	if p.Timeline.Hidden > 0 {
		p.Remarks = append(p.Remarks, fmt.Sprintf("Routine churn is left out: %s.", amount.Count(p.Timeline.Hidden, "change")))
	}
	if !options.Until.IsZero() {
		p.Remarks = append(p.Remarks, "What came after "+utc(options.Until)+" was not asked for.")
	}
	if !options.Since.IsZero() {
		p.Remarks = append(p.Remarks, "What came before "+utc(options.Since)+" was not asked for.")
	}
	for _, gap := range p.Timeline.Gaps {
		p.Remarks = append(p.Remarks, describeGap(gap))
	}
	return p
}

func (s *session) reportOperations(index *cluster.Index) (o handover.Operations) {
	log, err := s.readAuditLog()
	if err != nil {
		return handover.Operations{Failure: s.partFailure("the operations", err)}
	}
	o.Head, o.Damage = log.Head(), log.Damage
	var rows [][]string
	for _, operation := range log.Operations() {
		first := operation.Records[0]
		if identity := index.Identity(); identity != "" && first.Cluster != "" && first.Cluster != identity {
			o.OtherClusters++
			continue
		}
		row, _ := summarize(operation).row(reportedText)
		rows = append(rows, row)
	}
	left := max(0, len(rows)-reportedOperations)
	o.List = handover.Table{Header: operationHeader, Rows: rows[left:], Left: left}
	return o
}
