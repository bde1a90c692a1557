package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover"
)

func freeSpaceCommand() *cli.Command {
	return &cli.Command{
		Name: "free-space", Category: groupChange, Usage: "compact, defragment and disarm NOSPACE",
		Description: "It defragments one member at a time, the leader last. It deletes no object, and has no undo.\n\nExamples:\n" +
			"  etcdrescue free-space --dry-run\n  etcdrescue free-space --reason 'NOSPACE after an event flood'",
		Flags: changeFlags(), Action: changeAction(runFreeSpace),
	}
}

func runFreeSpace(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	return s.conclude(r.FreeSpace(s.ctx))
}

func (s *session) printMemberSpace(members []recover.MemberSpace) error {
	if len(members) == 0 {
		return nil
	}
	var rows [][]string
	for _, m := range members {
		rows = append(rows, []string{m.Name, m.Endpoint, amount.Size(m.Before), amount.Size(m.After)})
	}
	return s.printTable([]string{"MEMBER", "ENDPOINT", "BEFORE", "AFTER"}, rows)
}
