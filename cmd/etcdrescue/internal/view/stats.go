package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// Stats prints what takes the space, with top rows in each table.
func Stats(out *terminal.Terminal, stats inspect.Stats, top int) {
	quota := ""
	if stats.Quota > 0 {
		quota = " of a quota of " + amount.Size(stats.Quota)
	}
	out.PrintProse("%s%s; %s at revision %d, with history from revision %d", amount.Size(stats.Size), quota, amount.Count(stats.Keys, "key"), stats.Revision, stats.Oldest)
	part := func(name string, bytes int64, mark string) []string {
		return []string{name, amount.Size(bytes), fmt.Sprintf("%d%%", (bytes*100+stats.Size/2)/max(stats.Size, 1)), spaceBar(mark, bytes, stats.Size, barWidth)}
	}
	printStatsTable(out, []string{"SPACE", "SIZE", "SHARE", ""}, [][]string{
		part("live data", stats.Live, liveMark), part("history", stats.History, historyMark),
		part("page overhead", stats.Overhead, "·"), part("free pages", stats.Free, "·"),
	})
	printStatsGroups(out, "RESOURCE", "(no API object)", stats.Resources, top)
	printStatsGroups(out, "NAMESPACE", "(cluster-wide)", stats.Namespaces, top)
	printStatsKeys(out, "LARGEST", stats.Largest)
	printStatsKeys(out, "MOST REWRITTEN", stats.Rewritten)
}

const (
	liveMark    = "█"
	historyMark = "░"
)

// barWidth is that of a whole bar, where the screen has room.
const barWidth = 30

func spaceBar(mark string, part, whole int64, width int) string {
	return strings.Repeat(mark, int((max(part, 0)*int64(width)+whole/2)/max(whole, 1)))
}

func printStatsGroups(out *terminal.Terminal, title, unnamed string, groups []inspect.Group, top int) {
	var rows [][]string
	var rest inspect.Usage
	for i, g := range groups {
		if i >= top {
			rest = inspect.Usage{Keys: rest.Keys + g.Keys, Live: rest.Live + g.Live, History: rest.History + g.History}
			continue
		}
		rows = append(rows, []string{cmp.Or(g.Name, unnamed), fmt.Sprint(g.Keys), amount.Size(g.Live), amount.Size(g.History), ""})
	}
	if len(groups) > top {
		rows = append(rows, []string{fmt.Sprintf("(%d more)", len(groups)-top), fmt.Sprint(rest.Keys), amount.Size(rest.Live), amount.Size(rest.History), ""})
	}
	header, width := []string{title, "KEYS", "LIVE", "HISTORY", ""}, barWidth
	if out.Screen.Fitted {
		// A bar's two parts may each be rounded up.
		width = max(0, min(width, out.Screen.Width-terminal.LastColumnStart(append(rows, header))-1))
	}
	for i, g := range groups[:min(len(groups), top)] {
		largest := groups[0].Live + groups[0].History
		rows[i][len(header)-1] = spaceBar(liveMark, g.Live, largest, width) + spaceBar(historyMark, g.History, largest, width)
	}
	printStatsTable(out, header, rows)
}

func printStatsKeys(out *terminal.Terminal, title string, keys []inspect.Key) {
	var rows [][]string
	for _, k := range keys {
		live := amount.Size(k.Live)
		if k.Live == 0 {
			live = "deleted"
		}
		rows = append(rows, []string{live, amount.Size(k.History), fmt.Sprint(k.Writes), k.Key})
	}
	printStatsTable(out, []string{"LIVE", "HISTORY", "WRITES", title}, rows)
}

func printStatsTable(out *terminal.Terminal, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	out.Printf("")
	out.PrintTable(header, rows)
}
