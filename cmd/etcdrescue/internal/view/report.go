package view

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/handover"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// The most that a report shows.
const (
	reportedLines      = 25  // lines of the timeline
	reportedOperations = 200 // operations, the newest
	reportedText       = 300 // characters of a command or a reason
)

// Report is all that goes into a page for a ticket. A part that could not be read has its error, which the page shows in its place.
type Report struct {
	Index *cluster.Index
	// Snapshot is the path of the source, if it is a file. Version is this tool's.
	Snapshot, Version string
	Scan              ScanResult
	// Health is nil unless live etcd's members were asked.
	Health *etcdstore.Health

	Stats    inspect.Stats
	StatsErr error

	Window      timeline.Window
	Timeline    timeline.Timeline
	TimelineErr error

	Log    *audit.Log
	LogErr error
}

// WriteHTML also escapes invisible characters. html/template passes them through, and they can reverse or hide the text around them.
func (r Report) WriteHTML(w io.Writer) error {
	page := handover.Page{
		Source: sourceName(r.Index, r.Snapshot), Cluster: string(r.Index.Identity()), Revision: r.Scan.Revision, Keys: r.Scan.Keys,
		Time: r.Scan.Time, Written: time.Now(), Tool: r.Version, Verdict: r.verdict(), Report: r.Scan.Report, Ignored: r.Scan.Ignored,
		Name: reportNames(r.Index), StepLabel: stepLabel,
		Datastore: r.datastore(), Past: r.past(), Operations: r.operations(),
	}
	var html, safe bytes.Buffer
	if err := handover.Write(&html, page); err != nil {
		return err
	}
	for line := range strings.SplitSeq(html.String(), "\n") {
		safe.WriteString(terminal.Escape(line) + "\n")
	}
	_, err := safe.WriteTo(w)
	return err
}

// PrintJSON says that the page is at path.
func (r Report) PrintJSON(out *terminal.Terminal, path string) {
	_, problems, notes := r.Scan.verdict()
	out.PrintJSON(struct {
		Path     string `json:"path"`
		Problems int    `json:"problems"`
		Notes    int    `json:"notes"`
	}{path, problems, notes})
}

// Print is PrintJSON as text.
func (r Report) Print(out *terminal.Terminal, path string) {
	out.PrintProse("Wrote %s. %s.", path, r.verdict())
	if burst := r.Scan.Burst(); burst != nil {
		out.PrintProseAs(terminal.Caution, "%s To see what went:", burst.Summary)
		out.PrintCommand("  ", burst.Fixes[0].Command)
	}
	out.PrintProse("It has names, and quotes Events and conditions: read it before you pass it on.")
}

func (r Report) verdict() string {
	verdict, _, _ := r.Scan.verdict()
	return verdict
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

func (r Report) datastore() handover.Datastore {
	d := handover.Datastore{Stats: r.Stats}
	if r.StatsErr != nil {
		d.Failure = r.StatsErr.Error()
	}
	if r.Health != nil {
		d.Members = handover.Table{Header: memberHeader, Rows: memberRows(memberStatuses(r.Health), r.Index.Status.Kine)}
	}
	for _, alarm := range r.Index.Status.Alarms {
		d.Alarms = append(d.Alarms, string(alarm))
	}
	return d
}

func (r Report) past() handover.Past {
	if r.TimelineErr != nil {
		return handover.Past{Failure: r.TimelineErr.Error()}
	}
	p := handover.Past{Timeline: r.Timeline}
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
	if !r.Window.Until.IsZero() {
		p.Remarks = append(p.Remarks, "What came after "+moment.Format(r.Window.Until)+" was not asked for.")
	}
	if !r.Window.Since.IsZero() {
		p.Remarks = append(p.Remarks, "What came before "+moment.Format(r.Window.Since)+" was not asked for.")
	}
	for _, gap := range p.Timeline.Gaps {
		p.Remarks = append(p.Remarks, DescribeGap(gap))
	}
	return p
}

func (r Report) operations() handover.Operations {
	if r.LogErr != nil {
		return handover.Operations{Failure: r.LogErr.Error()}
	}
	o := handover.Operations{Head: r.Log.Head(), Damage: r.Log.Damage}
	var rows [][]string
	for _, operation := range r.Log.Operations() {
		first := operation.Records[0]
		if identity := r.Index.Identity(); identity != "" && first.Cluster != "" && first.Cluster != identity {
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
