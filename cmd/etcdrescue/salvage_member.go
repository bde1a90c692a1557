package main

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func (s *session) salvageMember(dir, path string) error {
	options, err := s.unpackOptions()
	if err != nil {
		return err
	}
	request := inspect.SalvageRequest{Folder: dir, Path: path, From: s.StringSlice("from"), Unpack: options, Unproved: s.IsSet("accept")}
	if request.Unproved && s.String("accept") != string(plan.OtherCluster) {
		return usagef("salvage has one guard to accept, %s, and not %q", plan.OtherCluster, s.String("accept"))
	}
	s.busy("salvaging " + dir)
	report, err := inspect.SalvageMember(s.ctx, durable.OS{}, request)
	if !s.wantsJSON() {
		if report.Fragment && err == nil {
			s.printWrappedAs(toneDanger, "", "", fmt.Sprintf("%s is a FRAGMENT of the cluster: it lacks every key that is older than the WAL and has no other copy here.", path))
			s.printf("")
		}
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
		s.printf("It is exactly the state at that revision, and no acknowledged write came later.")
	}
	s.printSalvageList("It is not exact:", report.Doubts)
	if report.Unchecked > 0 && report.Exact {
		s.printProse("Older than the WAL, and in no backup: %s. A database has no checksums, so a flipped bit in one would not show.", amount.Count(report.Unchecked, "key"))
	}
	s.printSalvageList("Set to Retain, so that no data is erased because a claim is missing. Set each back once its claim is bound:", report.Retained)
	s.printSalvageList("Left out, as they cannot be read to be set to Retain. Their data stays; `restore` can bring each back once its claim is there:", report.Withheld)
	s.printSalvageList("Read from:", slices.Compact(used))
	s.printSalvageList("Notes:", notes)
	s.printSalvageList("Possibly out of date:", report.Stale)
	s.printSalvageList("Known to have existed, with no copy left:", report.Lost)
	if len(report.Unproved) > 0 && !report.Exact {
		s.printSalvageList("If you know that these are this cluster's, salvage again with --accept other-cluster:", report.Unproved)
	}
	s.suggestScan(path)
}
