package main

import (
	"cmp"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

func snapshotPruneCommand() *cli.Command {
	return &cli.Command{
		Name: "prune", Usage: "remove the snapshots of old operations from the state folder",
		Description: "Backups and the audit log are never touched, so undo still works. The snapshot of an unfinished\n" +
			"operation is kept.\n\nExamples:\n  etcdrescue snapshot prune --older-than 720h --dry-run",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "older-than", Usage: "remove those older than this; required", DefaultText: "none", Action: notNegative("older-than")},
			&cli.BoolFlag{Name: "dry-run", Usage: "list them and stop"}, outputFlag(),
		},
		Action: action(pruneSnapshots),
	}
}

func pruneSnapshots(s *session) error {
	state, err := s.state()
	if err = cmp.Or(s.wantArgs(0, 0), err); err != nil {
		return err
	}
	if !s.IsSet("older-than") {
		return usagef("snapshot prune needs --older-than, such as 720h")
	}
	pruned, err := state.Prune(time.Now().Add(-s.Duration("older-than")), s.Bool("dry-run"))
	if err != nil && len(pruned) == 0 {
		return err
	} else if err != nil {
		err = &exitError{exitPartial, err}
	}
	if s.wantsJSON() {
		return cmp.Or(err, s.printJSON(struct {
			Pruned []backup.Pruned `json:"pruned"`
		}{pruned}))
	}
	verb, total := "Removed", int64(0)
	if s.Bool("dry-run") {
		verb = "Would remove"
	}
	for _, file := range pruned {
		s.printf("%s (%s)", file.Path, amount.Size(file.Size))
		total += file.Size
	}
	s.printf("%s %s, %s.", verb, amount.Count(len(pruned), "file"), amount.Size(total))
	return err
}
