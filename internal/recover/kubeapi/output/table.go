package output

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/internal/columns"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// kubectl's layout of columns.
const (
	minWidth = 6
	padding  = 3
)

// table prints one table for each run of queries of the same resource.
type table struct {
	w        io.Writer
	options  Options
	now      time.Time
	showKind bool
	started  bool
	// As in kubectl, once one table has had the column, so do those after it.
	showNamespace bool

	query   served.Query
	columns columns.Table
	// text is the cells of all rows one after another, and sizes their lengths: a million strings would burden the collector.
	text   []byte
	sizes  []int32
	widths []int
}

func newTable(w io.Writer, options Options, queries []served.Query, now time.Time) *table {
	mixed := slices.ContainsFunc(queries, func(q served.Query) bool { return q.Resource.Type != queries[0].Resource.Type })
	return &table{w: w, options: options, now: now, showKind: mixed}
}

func (t *table) begin(q served.Query) error {
	if q.Resource.Type == t.query.Resource.Type {
		return nil
	}
	err := t.end()
	t.showNamespace = t.options.ShowNamespace && (q.Resource.Namespaced || (t.showNamespace && t.started))
	t.query, t.columns = q, columns.For(q.Resource, t.now)
	return err
}

func (t *table) render(o served.Object) (rendered, error) {
	cells, err := t.columns.Row(o)
	var set map[string]string
	if err == nil && t.options.ShowLabels {
		set, err = o.Labels()
	}
	if err != nil {
		return rendered{}, err
	}
	return t.objectRow(o, cells, labels.FormatLabels(set)), nil
}

func (t *table) renderKey(o served.Object) rendered {
	const encrypted = "<encrypted>"
	return t.objectRow(o, t.columns.Placeholder(o, encrypted), encrypted)
}

func (t *table) objectRow(o served.Object, cells []string, labelled string) rendered {
	for i := range t.columns.Columns {
		if t.showKind && t.columns.Columns[i].Format == "name" {
			cells[i] = t.query.Resource.Qualified() + "/" + cells[i]
		}
	}
	var lastRevision string
	if t.query.Deleted {
		lastRevision = strconv.FormatInt(o.DeletedAt-1, 10)
	}
	return rendered{cells: t.row(o.Ref.Namespace, cells, labelled, lastRevision)}
}

// row chooses and escapes the cells that the options ask for.
func (t *table) row(namespace string, cells []string, labelled, lastRevision string) []string {
	row := make([]string, 0, len(cells)+1)
	if t.showNamespace {
		row = append(row, namespace)
	}
	for i, cell := range cells {
		if t.columns.Columns[i].Priority == 0 || t.options.Format == "wide" {
			row = append(row, cell)
		}
	}
	if t.query.Deleted {
		row = append(row, lastRevision)
	}
	if t.options.ShowLabels {
		row = append(row, labelled)
	}
	for i, cell := range row {
		row[i] = t.options.Escape(cell)
	}
	return row
}

func (t *table) write(r rendered) error {
	if len(t.sizes) == 0 {
		t.widths = make([]int, len(r.cells))
		if !t.options.NoHeaders {
			var header []string
			for _, column := range t.columns.Columns {
				header = append(header, strings.ToUpper(column.Name))
			}
			t.keep(t.row("NAMESPACE", header, "LABELS", "LAST REVISION"))
		}
	}
	t.keep(r.cells)
	return nil
}

func (t *table) keep(row []string) {
	for i, cell := range row {
		t.text, t.sizes = append(t.text, cell...), append(t.sizes, int32(len(cell)))
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell)+padding, minWidth)
	}
}

// end pads the cells itself: a tab writer would copy and scan every one of a million cells again.
func (t *table) end() error {
	text, sizes := t.text, t.sizes
	t.text, t.sizes = nil, nil
	if len(sizes) == 0 {
		return nil
	}
	var line []byte
	if t.started && !t.options.NoHeaders {
		line = append(line, '\n')
	}
	t.started = true
	spaces := strings.Repeat(" ", slices.Max(t.widths))
	for row := range slices.Chunk(sizes, len(t.widths)) {
		for i, size := range row {
			cell := text[:size]
			line = append(line, cell...)
			text = text[size:]
			if i < len(row)-1 {
				line = append(line, spaces[:t.widths[i]-utf8.RuneCount(cell)]...)
			}
		}
		line = append(line, '\n')
		if _, err := t.w.Write(line); err != nil {
			return err
		}
		line = line[:0]
	}
	return nil
}
