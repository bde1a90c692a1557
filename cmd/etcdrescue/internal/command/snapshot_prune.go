package command

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
)

type snapshotPruneOptions struct {
	olderThan *time.Duration
	dryRun    bool
	output    format
}

func snapshotPruneCommand(g *globalOptions) *cli.Command {
	o := &snapshotPruneOptions{}
	return &cli.Command{
		Name: "prune", Usage: "remove the snapshots and evidence that have expired from the state folder",
		Description: "Key backups and the audit log are never touched, so undo still works. All that an unfinished operation\n" +
			"may need is kept. The audit log records what is removed.\n\nExamples:\n" +
			"  etcdrescue snapshot prune\n  etcdrescue snapshot prune --older-than 24h --dry-run",
		Flags: []cli.Flag{
			&cli.DurationFlag{
				Name: "older-than", DefaultText: "those that have expired", Action: ifGiven(&o.olderThan),
				Usage: "remove those older than this instead, even if they never expire",
			},
			&cli.BoolFlag{Name: "dry-run", Usage: "list them and stop", Destination: &o.dryRun},
			outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *snapshotPruneOptions) Complete(args arguments) error {
	if o.olderThan != nil && *o.olderThan < 0 {
		return exit.Usagef("--older-than cannot be negative")
	}
	return args.want(0, 0)
}

func (o *snapshotPruneOptions) Run(ctx context.Context, env *environment) error {
	state, err := env.global.state()
	if err != nil {
		return err
	}
	pruning := backup.Pruning{DryRun: o.dryRun, Reason: "it had expired", Warn: env.out.Warn}
	if o.olderThan != nil {
		pruning.Before = time.Now().Add(-*o.olderThan)
		pruning.Reason = "it was older than " + o.olderThan.String()
	}
	pruned, err := state.Prune(ctx, pruning)
	if err != nil && len(pruned) == 0 {
		return err
	}
	o.output.print(env.out, map[string][]backup.Pruned{"pruned": pruned}, func() { view.Pruned(env.out, pruned, o.dryRun) })
	if err != nil {
		return exit.With(exit.Partial, err)
	}
	return nil
}
