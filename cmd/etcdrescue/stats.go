package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

func statsCommand() *cli.Command {
	return &cli.Command{
		Name: "stats", Category: groupLook, Usage: "show what takes the space, by resource and namespace",
		Description: "A compaction turns history into free pages, and a defragmentation gives those back to the disk.\n\nExamples:\n" +
			"  etcdrescue stats\n  etcdrescue stats --snapshot backup.db --top 30",
		Flags:  []cli.Flag{&cli.UintFlag{Name: "top", Value: 10, Usage: "show `N` rows in each table"}, outputFlag()},
		Action: action(runStats),
	}
}

func runStats(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	store, err := s.openStore(source.Config{AllHistory: true})
	if err != nil {
		return err
	}
	top := int(min(s.Uint("top"), 1<<30))
	s.busy("measuring")
	stats, err := registry.StartOver(s.ctx, store, 0, func(store *registry.Store) (inspect.Stats, error) { return inspect.Measure(s.ctx, store, top) })
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		return s.printJSON(stats)
	}
	quota := ""
	if stats.Quota > 0 {
		quota = " of a quota of " + amount.Size(stats.Quota)
	}
	s.printProse("%s%s; %s at revision %d, with history from revision %d", amount.Size(stats.Size), quota, amount.Count(stats.Keys, "key"), stats.Revision, stats.Oldest)
	part := func(name string, bytes int64, mark string) []string {
		return []string{name, amount.Size(bytes), fmt.Sprintf("%d%%", (bytes*100+stats.Size/2)/max(stats.Size, 1)), spaceBar(mark, bytes, stats.Size, barWidth)}
	}
	return errors.Join(
		s.printStatsTable([]string{"SPACE", "SIZE", "SHARE", ""}, [][]string{
			part("live data", stats.Live, liveMark), part("history", stats.History, historyMark),
			part("page overhead", stats.Overhead, "·"), part("free pages", stats.Free, "·"),
		}),
		s.printStatsGroups("RESOURCE", "(no API object)", stats.Resources, top),
		s.printStatsGroups("NAMESPACE", "(cluster-wide)", stats.Namespaces, top),
		s.printStatsKeys("LARGEST", stats.Largest),
		s.printStatsKeys("MOST REWRITTEN", stats.Rewritten),
	)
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

func (s *session) printStatsGroups(title, unnamed string, groups []inspect.Group, top int) error {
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
	if s.screen.fitted {
		// A bar's two parts may each be rounded up.
		width = max(0, min(width, s.screen.width-lastColumnStart(columnWidths(append(rows, header)))-1))
	}
	for i, g := range groups[:min(len(groups), top)] {
		largest := groups[0].Live + groups[0].History
		rows[i][len(header)-1] = spaceBar(liveMark, g.Live, largest, width) + spaceBar(historyMark, g.History, largest, width)
	}
	return s.printStatsTable(header, rows)
}

func (s *session) printStatsKeys(title string, keys []inspect.Key) error {
	var rows [][]string
	for _, k := range keys {
		live := amount.Size(k.Live)
		if k.Live == 0 {
			live = "deleted"
		}
		rows = append(rows, []string{live, amount.Size(k.History), fmt.Sprint(k.Writes), k.Key})
	}
	return s.printStatsTable([]string{"LIVE", "HISTORY", "WRITES", title}, rows)
}

func (s *session) printStatsTable(header []string, rows [][]string) error {
	if len(rows) == 0 {
		return nil
	}
	s.printf("")
	return s.printTable(header, rows)
}
