package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type statusOptions struct {
	noArguments
	output format
}

func statusCommand(g *globalOptions) *cli.Command {
	o := &statusOptions{}
	return &cli.Command{
		Name: "status", Category: cmdline.GroupLook, Usage: "check etcd's members, their agreement, and the control plane's heartbeats",
		Description: "It finds the other members by itself, and compares their data by hashing one member at a time. It needs no quorum. The exit code is 3\n" +
			"if there is a problem.\n\nExamples:\n  etcdrescue status\n  etcdrescue status -o json",
		Flags:  []cli.Flag{outputFlag(&o.output)},
		Action: g.lookAction(o),
	}
}

func (o *statusOptions) Run(ctx context.Context, env *environment) error {
	if env.global.snapshot != nil {
		return exit.WithHint(exit.Usagef("status reads live etcd, not --snapshot"), "`etcdrescue snapshot verify` checks a file")
	}
	opened, err := env.openCluster(ctx, source.Config{NeedLive: true})
	if err != nil {
		return err
	}
	env.out.Busy("comparing the members")
	health, err := opened.Live.Health(ctx, 0)
	if err != nil {
		return err
	}
	store, err := opened.Store(ctx, 0)
	if err != nil {
		return err
	}
	index, err := diagnose.LoadForDatastore(ctx, store)
	if err != nil {
		return err
	}
	report := diagnose.ScanDatastore(index, diagnose.Options{Tool: env.global.invocation().Tool, Health: health})
	status := view.NewStatus(index, health, report)
	o.output.print(env.out, status, func() { status.Print(env.out, index) })
	return foundIf(report.HasProblems())
}
