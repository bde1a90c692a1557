// Package handover writes one HTML page about a cluster, for a ticket or a vendor.
//
// The page loads nothing and has no script. A [Page] has no field that could hold an object, so no value of one can reach it
// but through the sentences of a finding.
package handover

import (
	_ "embed"
	"html/template"
	"io"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Page is the content of a report.
type Page struct {
	// Verdict is a few words, such as "No problems".
	Verdict string
	// Source is the endpoints or the file that was read, and Cluster the UID of kube-system.
	Source, Cluster string
	Revision        int64
	Keys            int
	// Time is the moment that was judged. Written is when the page was made, and Tool by which version.
	Time, Written time.Time
	Tool          string

	Report diagnose.Report
	// Ignored counts the findings that the operator left out.
	Ignored int
	// Name gives a key as kubectl would name it.
	Name func(key string) Name
	// StepLabel introduces advice.Next[i] in the words that scan uses.
	StepLabel func(advice diagnose.Advice, i int) string

	Past       Past
	Datastore  Datastore
	Operations Operations
}

// Name names an object: "pod/db-0" and "ledger". Namespace is empty for an object that has none.
type Name struct{ Object, Namespace string }

// String gives the name as kubectl's arguments.
func (n Name) String() string {
	if n.Namespace == "" {
		return n.Object
	}
	return n.Object + " -n " + n.Namespace
}

// Table is rows of text. Left counts those that were left out.
type Table struct {
	Header []string
	Rows   [][]string
	Left   int
}

// Past is what happened. In this and the other parts, Failure is set if the part could not be read, and says why.
type Past struct {
	Failure  string
	Timeline timeline.Timeline
	Lines    Table
	Remarks  []string
}

// Datastore is etcd itself. A file has no members.
type Datastore struct {
	Failure string
	Members Table
	Alarms  []string
	Stats   inspect.Stats
}

// Operations are the changes that this tool has made.
type Operations struct {
	Failure string
	List    Table
	// Head is the hash of the audit log's newest record, and Damage what is wrong with the log.
	Head   string
	Damage []string
	// OtherClusters counts the operations that the same log has on other clusters.
	OtherClusters int
}

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	styleText string
)

// Write renders the page.
func Write(w io.Writer, page Page) error {
	t, err := template.New("page").Funcs(template.FuncMap{
		"name":  page.Name,
		"label": page.StepLabel,
		"style": func() template.CSS { return template.CSS(styleText) },
		"utc":   func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"size":  amount.Size[int64],
		"count": amount.Count,
		"step":  func(label string, fix diagnose.Fix) step { return step{label, fix} },
	}).Parse(pageText)
	if err != nil {
		return err
	}
	causes := page.Report.Causes()
	return t.Execute(w, struct {
		Page
		Findings findings
		Graph    graph
		Chart    *chart
		Space    space
	}{page, arrangeFindings(page.Report, causes), drawGraph(page.Report, page.Name), drawChart(page.Past.Timeline), drawSpace(page.Datastore.Stats)})
}

// step is a fix, with the label that introduces it.
type step struct {
	Label string
	diagnose.Fix
}
