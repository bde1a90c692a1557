package handover

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

const listedGroups = 8

// space is the database's size as one bar, and what takes it.
type space struct {
	Parts                 []rectangle
	Resources, Namespaces Table
	// OfQuota is a percentage, or empty if the quota is not known.
	OfQuota string
}

func drawSpace(stats inspect.Stats) space {
	s := space{Resources: listGroups("Resource", "(no API object)", stats.Resources), Namespaces: listGroups("Namespace", "(cluster-wide)", stats.Namespaces)}
	if stats.Quota > 0 {
		s.OfQuota = fmt.Sprintf("%d%%", stats.Size*100/stats.Quota)
	}
	x := 0.0
	for _, part := range []struct {
		class, name string
		bytes       int64
	}{{"live", "live data", stats.Live}, {"history", "history", stats.History}, {"overhead", "page overhead", stats.Overhead}, {"free", "free pages", stats.Free}} {
		width := round(drawingWidth * float64(part.bytes) / float64(max(stats.Size, 1)))
		s.Parts = append(s.Parts, rectangle{X: round(x), Width: width, Class: part.class, Title: amount.Size(part.bytes) + " " + part.name})
		x += width
	}
	return s
}

func listGroups(title, unnamed string, groups []inspect.Group) Table {
	table := Table{Header: []string{title, "Keys", "Live", "History"}, Left: max(0, len(groups)-listedGroups)}
	for _, g := range groups[:len(groups)-table.Left] {
		table.Rows = append(table.Rows, []string{cmp.Or(g.Name, unnamed), humanize.Comma(int64(g.Keys)), amount.Size(g.Live), amount.Size(g.History)})
	}
	return table
}
