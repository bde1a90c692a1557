package command

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
)

type snapshotPruneOptions struct {
	// place is an archive's, or empty for the state folder.
	place           string
	olderThan, keep *time.Duration
	dryRun          bool
	output          format
}

func snapshotPruneCommand(g *globalOptions) *cli.Command {
	o := &snapshotPruneOptions{}
	return &cli.Command{
		Name: "prune", Usage: "remove what has expired from the state folder, or from an archive", ArgsUsage: "[PLACE]",
		Description: "Key backups and the audit log are never touched, so undo still works. All that an unfinished operation\n" +
			"may need is kept. The audit log records what is removed.\n" +
			"An archive keeps its newest base, and all that the kept past needs.\n\nExamples:\n" +
			"  etcdrescue snapshot prune\n  etcdrescue snapshot prune --older-than 24h --dry-run\n  etcdrescue snapshot prune s3://backups/prod --keep 168h",
		Flags: []cli.Flag{
			&cli.DurationFlag{
				Name: "older-than", DefaultText: "those that have expired", Action: ifGiven(&o.olderThan),
				Usage: "remove those older than this instead, even if they never expire",
			},
			&cli.DurationFlag{
				Name: "keep", DefaultText: "as its recorder was told", Action: ifGiven(&o.keep),
				Usage: "how long to keep an archive's past; 0 is for ever",
			},
			&cli.BoolFlag{Name: "dry-run", Usage: "list them and stop", Destination: &o.dryRun},
			outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *snapshotPruneOptions) Complete(args arguments) (err error) {
	switch {
	case o.olderThan != nil && *o.olderThan < 0:
		return exit.Usagef("--older-than cannot be negative")
	case o.keep != nil && *o.keep < 0:
		return exit.Usagef("--keep cannot be negative")
	case o.keep != nil && (o.olderThan != nil || len(args.words) == 0):
		return exit.Usagef("--keep goes with an archive's PLACE, and without --older-than")
	}
	if o.place, err = args.optional(); err != nil || len(args.words) == 0 {
		return err
	}
	return checkPath(o.place)
}

func (o *snapshotPruneOptions) Run(ctx context.Context, env *environment) error {
	prune := o.pruneState
	if o.place != "" {
		prune = o.pruneArchive
	}
	pruned, err := prune(ctx, env)
	if err != nil && len(pruned) == 0 {
		return err
	}
	o.output.print(env.out, map[string][]backup.Pruned{"pruned": pruned}, func() { view.Pruned(env.out, pruned, o.dryRun) })
	if err != nil {
		return exit.With(exit.Partial, err)
	}
	return nil
}

func (o *snapshotPruneOptions) pruneState(ctx context.Context, env *environment) ([]backup.Pruned, error) {
	state, err := env.global.state()
	if err != nil {
		return nil, err
	}
	pruning := backup.Pruning{DryRun: o.dryRun, Reason: "it had expired", Warn: env.out.Warn}
	if o.olderThan != nil {
		pruning.Before = time.Now().Add(-*o.olderThan)
		pruning.Reason = "it was older than " + o.olderThan.String()
	}
	return state.Prune(ctx, pruning)
}

func (o *snapshotPruneOptions) pruneArchive(ctx context.Context, env *environment) ([]backup.Pruned, error) {
	at, isArchive, err := archive.Find(ctx, &env.global.buckets, o.place)
	switch {
	case err != nil:
		return nil, err
	case !isArchive:
		return nil, fmt.Errorf("%s holds no archive, and backups that others made are never removed", o.place)
	case at.Run != "":
		return nil, exit.Usagef("runs depend on each other, so only all of %s can be pruned", at.Root)
	}
	pruning := record.Pruning{DryRun: o.dryRun, AsRecorded: o.olderThan == nil && o.keep == nil}
	if o.olderThan != nil {
		pruning.Cutoff = time.Now().Add(-*o.olderThan)
	} else if o.keep != nil && *o.keep > 0 {
		pruning.Cutoff = time.Now().Add(-*o.keep)
	}
	return record.Prune(ctx, &env.global.buckets, at.Root, pruning)
}
