package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func salvageCommand() *cli.Command {
	return &cli.Command{
		Name: "salvage", Usage: "recover a damaged database, or a member's data folder, into a new snapshot", ArgsUsage: "FILE|DATA-FOLDER NEW",
		Description: "For a data folder it says which part is broken, and writes the newest state that the database, the WAL\n" +
			"and --from give together. Given other members' folders, it says which is furthest ahead. Nothing that is\n" +
			"read is modified, and NEW must not exist. The exit code is 3 if damage was found or NEW is not exact; NEW is written all the same.\n\nExamples:\n" +
			"  etcdrescue snapshot salvage backup.db salvaged.db\n  etcdrescue snapshot salvage /var/lib/etcd salvaged.db --from /var/backups/etcd",
		Flags: []cli.Flag{
			&cli.StringSliceFlag{Name: "from", Usage: "also use `PATH`: a backup, a folder of them, a WAL folder, or another member's data folder; repeat it for each"},
			&cli.StringFlag{Name: "accept", Usage: "with `other-cluster`, also use a backup that nothing proves to be from this member's history"},
			outputFlag(),
		},
		Action: action(runSalvage),
	}
}

func runSalvage(s *session) error {
	if err := s.wantArgs(2, 2); err != nil {
		return err
	}
	damaged, path := s.Args().Get(0), s.Args().Get(1)
	if path == "-" || path == "" {
		return usagef("NEW must be a file's path, not %q", path)
	}
	if dir, found := past.MemberFolder(damaged); found && damaged != "" {
		return s.salvageMember(dir, path)
	} else if s.IsSet("accept") {
		return usagef("--accept goes with a member's data folder, and %q is not one", damaged)
	} else if s.IsSet("from") {
		return usagef("--from goes with a member's data folder, and %q is not one", damaged)
	}
	bare, err := s.unpackDamaged(damaged)
	if err != nil {
		return err
	}
	s.busy("salvaging " + damaged)
	report, err := inspect.Salvage(s.ctx, durable.OS{}, bare, path)
	if err != nil {
		return fmt.Errorf("salvaging %s: %w", damaged, err)
	}
	if !s.wantsJSON() {
		s.printSalvage(path, report)
	} else if err := s.printJSON(struct {
		Path string `json:"path"`
		etcdstore.SalvageReport
	}{path, report}); err != nil {
		return err
	}
	if len(report.Damage)+len(report.Doubtful) > 0 {
		return errFound
	}
	return nil
}

func (s *session) printSalvage(path string, report etcdstore.SalvageReport) {
	s.printProse("Wrote %s: revision %d, %s, from %s (%d found outside the tree).", path, report.Revision, amount.Count(report.Keys, "key"), amount.Count(report.Records, "record"), report.Strays)
	if len(report.Damage)+len(report.Doubtful) == 0 {
		s.printf("No damage was found.")
		return
	}
	var gaps, doubts []string
	for _, gap := range report.Gaps {
		span := fmt.Sprintf("revisions %d to %d", gap.From, gap.To)
		if gap.To == 0 {
			span = fmt.Sprintf("revisions from %d on", gap.From)
		}
		gaps = append(gaps, fmt.Sprintf("%s: %d known to be lost", span, gap.Missing))
	}
	for _, d := range report.Doubtful {
		doubts = append(doubts, fmt.Sprintf("%s (revision %d): %s", d.Key, d.Revision, d.Reason))
	}
	s.printSalvageList("Damage:", report.Damage)
	s.printSalvageList("A key written in these revisions may be missing or out of date, and one deleted in them may be back:", gaps)
	s.printSalvageList("Doubtful keys:", doubts)
	s.suggestScan(path)
}

func (s *session) printSalvageList(title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	s.printf("")
	s.printProse("%s", title)
	for _, line := range cut(lines, shownRemarks) {
		s.printf("  %s", line)
	}
}

func (s *session) suggestScan(path string) {
	s.printf("")
	s.printLines(tonePlain, s.screen.fitCommand("Before restoring it, look it over:", shell.Join("etcdrescue", "scan", "--snapshot", path)))
}
