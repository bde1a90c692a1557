package main

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

func (s *session) salvageMember(dir, path string) error {
	options, err := s.unpackOptions()
	if err != nil {
		return err
	}
	s.busy("salvaging " + dir)
	report, err := inspect.SalvageMember(s.ctx, durable.OS{}, dir, s.StringSlice("from"), options, path)
	if !s.wantsJSON() {
		s.printMemberFolders(report)
	}
	if err != nil {
		return fmt.Errorf("salvaging %s: %w", dir, err)
	}
	if !s.wantsJSON() {
		s.printMemberSalvage(path, report)
	} else if err := s.printJSON(struct {
		Path string `json:"path"`
		inspect.MemberSalvage
		// Damage is as in the report of a database file.
		Damage []string `json:"damage"`
	}{path, report, damageOf(report.Members[0])}); err != nil {
		return err
	}
	if len(report.Members[0].Broken) > 0 || !report.Exact {
		return errFound
	}
	return nil
}

func damageOf(m past.Member) []string {
	lines := []string{}
	for _, broken := range m.Broken {
		lines = append(lines, fmt.Sprintf("the %s: %s", broken.Part, broken.Text))
	}
	return lines
}

func (s *session) printMemberFolders(report inspect.MemberSalvage) {
	for _, m := range report.Members {
		database := "its database cannot be used as it is"
		if m.Revision > 0 {
			database = fmt.Sprintf("its database is at entry %d (revision %d)", m.Applied, m.Revision)
		}
		s.printWrapped("", "  ", fmt.Sprintf("%s reaches raft entry %d of term %d, and %s.", m.Path, m.Index, m.Term, database))
		for _, line := range damageOf(m) {
			s.printWrapped("  Broken: ", "    ", line)
		}
		if len(m.Broken) == 0 {
			s.printf("  No damage was found.")
		}
	}
	if len(report.Members) > 1 {
		s.printProse("Furthest ahead: %s", report.Ahead)
	}
}

func (s *session) printMemberSalvage(path string, report inspect.MemberSalvage) {
	var used, notes []string
	for _, origin := range report.Used {
		if origin.Kind != past.History {
			used = append(used, origin.String())
		}
	}
	for _, note := range report.Notes {
		notes = append(notes, note.String())
	}
	s.printf("")
	s.printProse("Wrote %s: revision %d, %s.", path, report.Revision, amount.Count(report.Keys, "key"))
	if report.Exact {
		s.printf("It is exactly the state at that revision.")
	} else {
		s.printWrapped("", "", "It is not exact: no whole database leads up to the WAL, so keys and writes that nothing here names may be missing. "+
			"A later backup or another member's folder, given with --from, may mend that.")
	}
	s.printSalvageList("Read from:", slices.Compact(used))
	s.printSalvageList("Notes:", notes)
	s.printSalvageList("Possibly out of date:", report.Stale)
	s.printSalvageList("Known to have existed, with no copy left:", report.Lost)
	s.suggestScan(path)
}
