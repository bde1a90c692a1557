package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// changeOptions are those of every command that changes etcd. A command that lacks some of the flags leaves their options zero.
type changeOptions struct {
	// rescuer has all that the flags say about the run.
	rescuer     recover.Rescuer
	nodeReports []string
	yes         bool
	keep        time.Duration
	output      format
	// command is for messages, and typedFrom for a command that is suggested.
	command   string
	typedFrom []string
}

// flags adds those of every change to a command's own.
func (o *changeOptions) flags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "reason", Usage: "why, as `TEXT` for the audit log; required", Destination: &o.rescuer.Reason},
		&cli.BoolFlag{Name: "dry-run", Usage: "show the plan and stop; also works on a snapshot", Destination: &o.rescuer.DryRun},
		&cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask for confirmation", Destination: &o.yes},
		&cli.BoolFlag{Name: "no-snapshot", Usage: "skip the snapshot of all of etcd; the backup of the keys is never skipped", Destination: &o.rescuer.NoSnapshot},
		keepFlag(&o.keep, "this run's snapshot and evidence"), outputFlag(&o.output))
}

// guardedFlags is flags for a command that plans a change of keys.
func (o *changeOptions) guardedFlags(own ...cli.Flag) []cli.Flag {
	guards := &o.rescuer.Guards
	return o.flags(append(own,
		&cli.StringSliceFlag{
			Name: "accept", Action: o.setAccept,
			Usage: "go on despite the objections of `GUARD[=KEY]`; accepting a conflict skips that object; repeat it for each",
		},
		&cli.StringSliceFlag{Name: "fenced", Usage: "confirm that you have powered off `NODE`; repeat it for each", Action: o.setFenced},
		&cli.BoolFlag{Name: "retain-volumes", Usage: "first set Retain on each volume whose data would be destroyed", Destination: &guards.RetainVolumes},
		&cli.StringFlag{
			Name: "plan-out", Usage: "make a dry run, and save its plan in a new `FILE` for apply",
			Destination: &o.rescuer.PlanOut, Action: notEmpty("file", "--plan-out"),
		},
		nodeReportFlag(&o.nodeReports), stuckAfterFlag(&guards.StuckAfter), o.settleFlag())...)
}

func (o *changeOptions) settleFlag() cli.Flag {
	return &cli.DurationFlag{
		Name: "settle", EnvVars: []string{"ETCDRESCUE_SETTLE"}, Value: recover.DefaultSettle, Destination: &o.rescuer.Settle, Action: notNegative("settle"),
		Usage: "the least time that controllers get to notice each stage; raise it on a slow control plane",
	}
}

func (o *changeOptions) overwriteFlag() cli.Flag {
	return &cli.BoolFlag{Name: "overwrite", Usage: "replace an object that exists, after backing it up", Destination: &o.rescuer.Guards.Overwrite}
}

func (o *changeOptions) setAccept(_ *cli.Context, given []string) (err error) {
	if o.rescuer.Guards.Accept, err = parseEach(commaList(given), plan.ParseAcceptance); err != nil {
		return exit.Usagef("--accept: %w", err)
	}
	return nil
}

func (o *changeOptions) setFenced(_ *cli.Context, given []string) error {
	o.rescuer.Guards.Fenced = commaList(given)
	if slices.Contains(o.rescuer.Guards.Fenced, "") {
		return exit.Usagef("the node after --fenced is empty")
	}
	return nil
}

func (o *changeOptions) complete(args arguments) {
	o.command = args.command
	o.rescuer.DryRun = o.rescuer.DryRun || o.rescuer.PlanOut != ""
}

// check reports a mistake before anything is connected to.
func (o *changeOptions) check(g *globalOptions) error {
	switch {
	case o.rescuer.PlanOut != "":
		if err := durable.Absent(o.rescuer.PlanOut); err != nil {
			return exit.WithHint(fmt.Errorf("saving the plan: %w", err), "a plan never replaces a file: give another name")
		}
	case o.rescuer.DryRun:
	case g.snapshot != nil:
		return exit.WithHint(exit.Usagef("a snapshot is never modified"), "add --dry-run to see the plan, or rehearse on `etcdrescue sandbox --snapshot FILE`")
	case strings.TrimSpace(o.rescuer.Reason) == "":
		return exit.WithHint(exit.Usagef("%s needs --reason TEXT, for the audit log", o.command), "--dry-run shows the plan, and needs none")
	}
	return nil
}

// open gives the Rescuer for the cluster that the flags name. config says where its past is.
func (o *changeOptions) open(ctx context.Context, env *environment, config source.Config) (r recover.Rescuer, err error) {
	r = o.rescuer
	r.Guards.Tool = env.global.invocation().Tool
	r.Show = func(preview recover.Preview) { o.show(env, preview, r.Source.Context()) }
	r.Confirm = func(name string) error { return o.confirm(ctx, env.out, name) }
	r.Step = env.out.Busy
	r.Note = env.out.Note
	r.Warn = env.out.Warn
	r.EvidenceKept = func(kept backup.Kept) { view.EvidenceKept(env.out, kept) }

	if err := o.check(env.global); err != nil {
		return r, err
	}
	if r.State, err = env.global.stateForChange(o.keep); err != nil {
		return r, err
	}
	if r.NodeReports, err = readNodeReports(o.nodeReports); err != nil {
		return r, err
	}
	config.NeedLive = !r.DryRun
	if r.Source, err = env.openCluster(ctx, config); err != nil {
		return r, err
	}
	if !r.DryRun {
		// If the output is piped to a program that exits, such as head, that must not kill the change midway.
		signal.Ignore(syscall.SIGPIPE)
	}
	r.Store, err = r.Source.Store(ctx, 0)
	return r, err
}

// run carries out a request, whether it was typed or saved.
func (o *changeOptions) run(ctx context.Context, env *environment, spec plan.Spec) error {
	r, err := o.open(ctx, env, recover.SourceConfig(spec))
	var request plan.Request
	if err == nil {
		request, err = r.Resolve(ctx, spec)
	} else if !errors.Is(err, etcdstore.ErrRedacted) {
		return err
	}
	if errors.Is(err, etcdstore.ErrRedacted) {
		return o.refuse(env, err)
	} else if err != nil {
		if o.typedFrom != nil {
			spec.From = o.typedFrom
		}
		return explainUnresolved(err, spec, env.global.invocation())
	}
	undelete, isUndelete := plan.UndeleteIn(request)
	if spec.Kind == plan.KindUndelete {
		view.DeletionBegan(env.out, undelete.Found)
	}
	result, err := r.Apply(ctx, request)
	if r.DryRun && r.PlanOut == "" {
		view.WarnOfFreePages(env.out, result.Copies, env.global.invocation())
	}
	err = o.conclude(env, result, err)
	if isUndelete {
		view.Offers(env.out, undelete.Offers(), env.global.invocation())
	}
	return err
}

// refuse ends a change that is turned down before it has a plan.
func (o *changeOptions) refuse(env *environment, err error) error {
	return o.conclude(env, recover.Result{Status: audit.Refused, Changes: []audit.Change{}, Objections: []plan.Objection{}}, err)
}

func (o *changeOptions) savedPlan() *plan.Saved {
	if o.rescuer.Approval == nil {
		return nil
	}
	return o.rescuer.Approval.Plan
}

// show prints the plan. With -o json it prints to standard error, so that standard output holds only the JSON.
func (o *changeOptions) show(env *environment, preview recover.Preview, kubeContext string) {
	show := func() {
		view.Context(env.out, kubeContext)
		view.Preview(env.out, preview, env.global.snapshotPath(), o.savedPlan())
	}
	if o.output == formatJSON {
		env.out.OnStandardError(show)
	} else {
		show()
	}
}

func (o *changeOptions) confirm(ctx context.Context, out *terminal.Terminal, name string) error {
	if err := out.Flush(); err != nil {
		return fmt.Errorf("the plan could not be shown: %w", err)
	}
	if o.yes {
		return nil
	}
	if !terminal.IsTerminal(os.Stdin) {
		return exit.WithHint(errors.New("there is no terminal to confirm on"), "read the plan, then add --yes")
	}
	answer, err := out.Ask(ctx, fmt.Sprintf("Type %q to go ahead: ", name))
	if err == nil && answer != name && answer != terminal.Escape(name) {
		return errors.New("the answer was not the name that was asked for")
	}
	return err
}

// conclude prints how a change ended, and turns its status into an exit code.
func (o *changeOptions) conclude(env *environment, result recover.Result, err error) error {
	saved := o.savedPlan() != nil
	shown := view.Result{Result: result, Invocation: env.global.invocation(), PlanOut: o.rescuer.PlanOut, Saved: saved}
	if o.output == formatJSON {
		shown.PrintJSON(env.out)
	} else {
		shown.Print(env.out)
	}
	if printErr := env.out.Flush(); printErr != nil && result.Status.Finished() {
		// Exit code 1 would say that nothing was changed.
		env.out.Forget()
		env.out.Warn(fmt.Sprintf("operation %s is %s, but its result could not be written: %v", result.Operation, result.Status, printErr))
	}
	return exit.AfterChange(result, err, saved)
}
