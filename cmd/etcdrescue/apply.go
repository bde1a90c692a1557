package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// maxPlanBytes is several times the plan for a million keys.
const maxPlanBytes = 2 << 30

func applyCommand() *cli.Command {
	return &cli.Command{
		Name: "apply", Category: groupChange, Usage: "carry out a plan that --plan-out saved, and nothing beyond it", ArgsUsage: "FILE",
		Description: "It plans again, shows the new plan, and exits with 4 if that goes beyond the saved one. The values of\n" +
			"--accept and --fenced come from the file.\n\nExamples:\n" +
			"  etcdrescue apply payments.plan --dry-run\n" +
			"  etcdrescue apply payments.plan --digest \"$DIGEST\" --approved-by \"$REVIEWER\" --reason 'its operator is gone'",
		Flags: changeFlags(
			&cli.StringFlag{Name: "digest", Usage: "refuse a plan that does not have the digest `D`"},
			&cli.StringFlag{Name: "approved-by", Usage: "who approved the plan, as a `NAME` for the audit log"},
			nodeReportFlag(), settleFlag()),
		Action: changeAction(runApply),
	}
}

// approvalKey finds the *recover.Approval in the context of a command that apply runs.
type approvalKey struct{}

// approval is nil unless the command is being run by apply.
func (s *session) approval() *recover.Approval {
	approval, _ := s.ctx.Value(approvalKey{}).(*recover.Approval)
	return approval
}

func runApply(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	for _, name := range []string{"digest", "approved-by"} {
		if s.IsSet(name) && s.String(name) == "" {
			return usagef("the value after --%s is empty", name)
		}
	}
	saved, err := readSavedPlan(s.Args().First())
	if errors.Is(err, plan.ErrAltered) {
		return s.conclude(recover.Result{Status: audit.Refused, Changes: []audit.Change{}, Objections: []plan.Objection{}}, err)
	} else if err != nil {
		return err
	}
	command, args, err := savedCommand(s.App, saved.Command)
	if err != nil {
		return fmt.Errorf("%s holds the command %s: %s", s.Args().First(), shell.Join(saved.Command...), err.Error())
	}
	// The saved command reads its own flags from the plan, and inherits all others from apply's command line.
	c := cli.NewContext(s.App, nil, s.Context)
	c.Command = command
	c.Context = context.WithValue(s.ctx, approvalKey{}, &recover.Approval{Plan: saved, Digest: s.String("digest"), By: s.String("approved-by")})
	err = command.Run(c, args...)
	if _, concluded := errors.AsType[*exitError](err); !concluded && (errors.Is(err, etcdstore.ErrCompacted) || errors.Is(err, plan.ErrNotFound)) {
		return &exitError{exitRefused, fmt.Errorf("%w\nnothing was changed", err)}
	}
	return err
}

func readSavedPlan(path string) (*plan.Saved, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxPlanBytes))
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	saved, err := plan.Decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return saved, nil
}

// savedCommand gives the command that a plan names, and its arguments. The command keeps only the flags that describe the change,
// so a plan file can never choose an etcd or a state folder, or give --yes.
func savedCommand(app *cli.App, words []string) (*cli.Command, []string, error) {
	known := app.Command(words[0])
	if known == nil || findFlag(known.Flags, planOutFlag) == nil {
		return nil, nil, errors.New("that is not a command that saves a plan")
	}
	command, common := *known, guardedFlags(overwriteFlag())
	command.Flags = slices.DeleteFunc(slices.Clone(known.Flags), func(flag cli.Flag) bool {
		return flag == cli.HelpFlag || findFlag(common, flag.Names()[0]) != nil
	})
	flags, names, err := splitArgs(words[1:], command.Flags)
	args := []string{command.Name}
	for _, f := range flags {
		args = append(args, f.spelledAs(findFlag(command.Flags, f.name)))
	}
	return &command, slices.Concat(args, []string{"--"}, names), err
}
