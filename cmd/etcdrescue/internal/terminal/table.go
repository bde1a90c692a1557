package terminal

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

const (
	columnGap = "  "
	// minWrappedColumn is the narrowest width at which a table's last column is still worth wrapping.
	minWrappedColumn = 30
)

// PrintTable prints columns as kubectl does. Cells are escaped. Where that is too wide for a terminal, the
// last column wraps, or else the widest ones move to lines of their own under each row.
func (t *Terminal) PrintTable(header []string, rows [][]string) {
	rows = append([][]string{header}, rows...)
	kept, lastStart := t.Screen.fitColumns(columnWidths(rows))
	last := kept[len(kept)-1]
	leads, err := alignColumns(rows, kept[:len(kept)-1])
	if err != nil {
		t.failure = cmp.Or(t.failure, err)
		return
	}
	for n, row := range rows {
		lines := t.Screen.Fit(leads[n]+strings.Repeat(" ", max(0, lastStart-Columns(leads[n]))), strings.Repeat(" ", lastStart), row[last])
		if t.Screen.Fitted && lastStart > 0 && slices.ContainsFunc(lines, func(line string) bool { return Columns(line) > t.Screen.Width }) {
			// A long name cannot wrap, but may fit under its row.
			lines = append([]string{leads[n]}, t.Screen.Wrap("  ", "  ", row[last])...)
		}
		lines[0] = strings.TrimRight(lines[0], " ")
		if n == 0 {
			t.PrintLines(Heading, lines)
			continue
		}
		t.PrintLines(Plain, lines)
		for i, cell := range row {
			if cell != "" && !slices.Contains(kept, i) {
				t.PrintWrapped("  "+strings.ToLower(header[i])+": ", "    ", cell)
			}
		}
	}
}

// LastColumnStart is where the last column of a table starts, if the screen has room for all of them.
func LastColumnStart(rows [][]string) int { return lastColumnStart(columnWidths(rows)) }

func columnWidths(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], Columns(cell))
		}
	}
	return widths
}

func lastColumnStart(widths []int) (start int) {
	for _, width := range widths[:len(widths)-1] {
		start += width + len(columnGap)
	}
	return start
}

// fitColumns chooses the columns that stay in a row, and says where the last of them starts. The first always stays.
func (sc Screen) fitColumns(widths []int) (kept []int, lastStart int) {
	for i := range widths {
		kept = append(kept, i)
	}
	for {
		lastStart = lastColumnStart(widths)
		if !sc.Fitted || len(kept) == 1 || lastStart+min(widths[len(widths)-1], minWrappedColumn) <= sc.Width {
			return kept, lastStart
		}
		widest := 1 + slices.Index(widths[1:], slices.Max(widths[1:]))
		kept = slices.Delete(kept, widest, widest+1)
		widths = slices.Delete(widths, widest, widest+1)
	}
}

// alignColumns gives some columns of each row as one line.
func alignColumns(rows [][]string, columns []int) ([]string, error) {
	lines := make([]string, len(rows))
	if len(columns) == 0 {
		return lines, nil
	}
	var buffer bytes.Buffer
	table := tablewriter.NewTable(&buffer,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders: tw.BorderNone, Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		})),
		tablewriter.WithPadding(tw.Padding{Right: columnGap, Overwrite: true}),
		tablewriter.WithRowAutoWrap(tw.WrapNone), tablewriter.WithTrimSpace(tw.Off))
	for _, row := range rows {
		var cells []string
		for _, i := range columns {
			cells = append(cells, Escape(row[i]))
		}
		if err := table.Append(cells); err != nil {
			return nil, err
		}
	}
	if err := table.Render(); err != nil {
		return nil, err
	}
	copy(lines, strings.Split(buffer.String(), "\n"))
	return lines, nil
}
