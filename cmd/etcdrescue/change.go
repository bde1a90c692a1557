package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// changeFlags are those of every command that changes etcd.
func changeFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "reason", Usage: "why, as `TEXT` for the audit log; required"},
		&cli.BoolFlag{Name: "dry-run", Usage: "show the plan and stop; also works on a snapshot"},
		&cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask for confirmation"},
		&cli.BoolFlag{Name: "no-snapshot", Usage: "skip the snapshot of all of etcd; the backup of the keys is never skipped"},
		outputFlag())
}

// guardedFlags are those of every command that changes keys.
func guardedFlags(own ...cli.Flag) []cli.Flag {
	return changeFlags(append(own,
		&cli.StringSliceFlag{Name: "accept", Usage: "go on despite the objections of `GUARD[=KEY]`; accepting a conflict skips that object; repeat it for each"},
		&cli.StringSliceFlag{Name: "fenced", Usage: "confirm that you have powered off `NODE`; repeat it for each"},
		&cli.BoolFlag{Name: "retain-volumes", Usage: "first set Retain on each volume whose data would be destroyed"},
		&cli.StringFlag{Name: planOutFlag, Usage: "make a dry run, and save its plan in a new `FILE` for apply"},
		nodeReportFlag(), stuckAfterFlag(), settleFlag())...)
}

const planOutFlag = "plan-out"

func settleFlag() cli.Flag {
	return &cli.DurationFlag{
		Name: "settle", EnvVars: []string{"ETCDRESCUE_SETTLE"}, Value: recover.DefaultSettle, Action: notNegative("settle"),
		Usage: "the least time that controllers get to notice each stage; raise it on a slow control plane",
	}
}

func overwriteFlag() cli.Flag {
	return &cli.BoolFlag{Name: "overwrite", Usage: "replace an object that exists, after backing it up"}
}

// changeAction is [action] for a command that changes etcd. It adds "nothing was changed" to an error from before the operation began.
// For a command that apply runs, apply's own changeAction adds that.
func changeAction(run func(*session) error) cli.ActionFunc {
	return action(func(s *session) error {
		err := run(s)
		if _, concluded := errors.AsType[*exitError](err); err != nil && !concluded && s.approval() == nil {
			return fmt.Errorf("%w\nnothing was changed", err)
		}
		return err
	})
}

// rescuer builds the Rescuer from the flags. It checks them before it connects, so that a mistake is reported at once.
func (s *session) rescuer() (recover.Rescuer, error) {
	r := recover.Rescuer{
		Reason: s.String("reason"), DryRun: s.Bool("dry-run") || s.IsSet(planOutFlag), NoSnapshot: s.Bool("no-snapshot"), Settle: s.Duration("settle"),
		PlanOut: s.String(planOutFlag), Approval: s.approval(),
		Guards: plan.Options{
			Fenced: s.commaList("fenced"), RetainVolumes: s.Bool("retain-volumes"), Overwrite: s.Bool("overwrite"),
			StuckAfter: s.Duration("stuck-after"), Tool: s.invocation(),
		},
		Show: s.showPreview, Confirm: s.confirm, Step: s.busy,
	}
	for _, text := range s.commaList("accept") {
		acceptance, err := plan.ParseAcceptance(text)
		if err != nil {
			return r, usagef("--accept: %w", err)
		}
		r.Guards.Accept = append(r.Guards.Accept, acceptance)
	}
	if r.PlanOut != "" {
		if err := durable.Absent(r.PlanOut); err != nil {
			return r, withHint(fmt.Errorf("saving the plan: %w", err), "a plan never replaces a file: give another name")
		}
	}
	var err error
	if r.NodeReports, err = s.nodeReports(); err != nil {
		return r, err
	}
	switch {
	case s.IsSet(planOutFlag) && r.PlanOut == "":
		return r, usagef("the file after --plan-out is empty")
	case slices.Contains(r.Guards.Fenced, ""):
		return r, usagef("the node after --fenced is empty")
	case r.DryRun:
		r.Store, err = s.openStore(source.Config{})
	case s.IsSet("snapshot"):
		return r, withHint(usagef("a snapshot is never modified"), "add --dry-run to see the plan, or rehearse on `etcdrescue sandbox --from FILE`")
	case strings.TrimSpace(r.Reason) == "":
		return r, withHint(usagef("%s needs --reason TEXT, for the audit log", s.Command.Name), "--dry-run shows the plan, and needs none")
	default:
		r.Store, err = s.openStore(source.Config{NeedLive: true})
		// If the output is piped to a program that exits, such as head, that must not kill the change midway.
		signal.Ignore(syscall.SIGPIPE)
	}
	if err != nil {
		return r, err
	}
	r.State, err = s.state()
	return r, err
}

// apply carries out a request that was built from the command line alone.
func (s *session) apply(request plan.Request) error {
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	return s.conclude(r.Apply(s.ctx, request))
}

func (s *session) confirm(name string) error {
	if err := s.out.Flush(); err != nil {
		return fmt.Errorf("the plan could not be shown: %w", err)
	}
	if s.Bool("yes") {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return withHint(errors.New("there is no terminal to confirm on"), "read the plan, then add --yes")
	}
	answer, err := s.ask(fmt.Sprintf("Type %q to go ahead: ", name))
	if err == nil && answer != name && answer != escape(name) {
		return errors.New("the answer was not the name that was asked for")
	}
	return err
}

// conclude prints how a change ended, and turns its status into an exit code.
func (s *session) conclude(result recover.Result, err error) error {
	printErr := s.printResult(result)
	if printErr == nil {
		printErr = s.out.Flush()
	}
	if printErr != nil && result.Status == audit.Done {
		// Exit code 1 would say that nothing was changed.
		s.out.Reset(os.Stdout)
		s.sayf("warning: operation %s is done, but its result could not be written: %v", result.Operation, printErr)
	}
	if err == nil {
		return nil
	}
	if hint := s.changeHint(result, err); hint != "" && hintFor(err) == "" {
		err = withHint(err, "%s", hint)
	}
	switch result.Status {
	case audit.Partial:
		return &exitError{exitPartial, fmt.Errorf("%w\nthe operation is partly applied", err)}
	case audit.Unknown:
		return &exitError{exitPartial, fmt.Errorf("%w\nwhether the last write was applied is unknown", err)}
	case audit.Interrupted:
		return &exitError{exitInterrupted, errors.New("interrupted; nothing was changed")}
	}
	code := exitFailed
	if result.Status == audit.Refused {
		code = exitRefused
	} else if errors.Is(err, registry.ErrBadTarget) {
		code = exitUsage
	}
	return &exitError{code, fmt.Errorf("%w\nnothing was changed", err)}
}

// changeHint gives the next step after a change that failed with an error for which [hintFor] has none.
func (s *session) changeHint(result recover.Result, err error) string {
	switch {
	case errors.Is(err, plan.ErrAltered), errors.Is(err, etcdstore.ErrRejected):
		// Trying again cannot help until the cause is mended, so the table's hint is the right one whatever the result.
	case s.approval() != nil && (errors.Is(err, plan.ErrStale) || len(result.Objections) > 0):
		return "make a new plan with --plan-out, and have that approved"
	case result.Status == audit.Partial || result.Status == audit.Unknown:
		if !result.Undoable {
			return "run the same command again to finish it"
		}
		return "run the same command again to finish it, or take it back with the undo command above"
	}
	return lookUpHint(afterChange, err)
}
