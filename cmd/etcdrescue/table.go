package main

import (
	"bytes"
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

// printTable prints columns as kubectl does. Cells are escaped. Where that is too wide for a terminal, the
// last column wraps, or else the widest ones move to lines of their own under each row.
func (s *session) printTable(header []string, rows [][]string) error {
	rows = append([][]string{header}, rows...)
	kept, lastStart := s.screen.fitColumns(columnWidths(rows))
	last := kept[len(kept)-1]
	leads, err := alignColumns(rows, kept[:len(kept)-1])
	if err != nil {
		return err
	}
	for n, row := range rows {
		lines := s.screen.fit(leads[n]+strings.Repeat(" ", max(0, lastStart-columnsOf(leads[n]))), strings.Repeat(" ", lastStart), row[last])
		if s.screen.fitted && lastStart > 0 && slices.ContainsFunc(lines, func(line string) bool { return columnsOf(line) > s.screen.width }) {
			// A long name cannot wrap, but may fit under its row.
			lines = append([]string{leads[n]}, s.screen.wrap("  ", "  ", row[last])...)
		}
		lines[0] = strings.TrimRight(lines[0], " ")
		if n == 0 {
			s.printLines(toneHeading, lines)
			continue
		}
		s.printLines(tonePlain, lines)
		for i, cell := range row {
			if cell != "" && !slices.Contains(kept, i) {
				s.printWrapped("  "+strings.ToLower(header[i])+": ", "    ", cell)
			}
		}
	}
	return nil
}

func columnWidths(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], columnsOf(cell))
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
func (sc screen) fitColumns(widths []int) (kept []int, lastStart int) {
	for i := range widths {
		kept = append(kept, i)
	}
	for {
		lastStart = lastColumnStart(widths)
		if !sc.fitted || len(kept) == 1 || lastStart+min(widths[len(widths)-1], minWrappedColumn) <= sc.width {
			return kept, lastStart
		}
		widest := 1 + slices.Index(widths[1:], slices.Max(widths[1:]))
		kept, widths = slices.Delete(kept, widest, widest+1), slices.Delete(widths, widest, widest+1)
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
			cells = append(cells, escape(row[i]))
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
