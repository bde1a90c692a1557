package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name: "explain", Category: groupLook, Usage: "show what blocks one object, the evidence, and the fix for each cause", ArgsUsage: "TARGET",
		Description: "It takes any object, stuck or not. The exit code is 3 if it, or anything that holds it, has a problem.\n" +
			"With --if-deleted it shows instead what a plain kubectl delete would take along.\n\n" +
			"Examples:\n  etcdrescue explain ns/payments\n  etcdrescue explain pod db-0 -n ledger --all\n  etcdrescue explain sts/db -n ledger --if-deleted",
		Flags: []cli.Flag{
			namespaceFlag(), stuckAfterFlag(), nodeReportFlag(), skipHashCheckFlag(), outputFlag(),
			&cli.BoolFlag{Name: "all", Usage: "show every fix of each cause, and cut no list"},
			&cli.BoolFlag{Name: "if-deleted", Usage: "forecast what kubectl delete would do, and change nothing"},
		},
		Action: action(runExplain),
	}
}

func runExplain(s *session) error {
	target, err := s.oneTarget()
	if err != nil {
		return err
	}
	index, err := s.loadIndex()
	if err != nil {
		return err
	}
	key, err := target.Resolve(index.Store.Layout, index.Catalog)
	if err != nil {
		return err
	}
	if s.Bool("if-deleted") {
		return s.explainDeletion(index, key)
	}
	subject, err := index.CloseUp(s.ctx, key)
	if err != nil {
		return err
	}
	explanation, found := diagnose.Explain(index, subject, s.diagnoseOptions())
	if !found {
		return s.nothingToExplain(index, key)
	}
	if !s.wantsJSON() {
		s.printExplanation(index, explanation)
	} else if err := s.printJSON(explanation); err != nil {
		return err
	}
	if explanation.HasProblems() {
		return errFound
	}
	return nil
}

func (s *session) nothingToExplain(index *cluster.Index, key string) error {
	return withCommand(fmt.Errorf("%s was not found: there is no key %s", index.Name(key), key),
		"if it has just gone, see", s.lookInvocation()+" "+shell.Join("history", key))
}
