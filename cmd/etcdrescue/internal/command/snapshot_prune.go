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
		Name: "prune", Usage: "remove the snapshots of old operations from the state folder",
		Description: "Backups and the audit log are never touched, so undo still works. The snapshot of an unfinished\n" +
			"operation is kept.\n\nExamples:\n  etcdrescue snapshot prune --older-than 720h --dry-run",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "older-than", Usage: "remove those older than this; required", DefaultText: "none", Action: ifGiven(&o.olderThan)},
			&cli.BoolFlag{Name: "dry-run", Usage: "list them and stop", Destination: &o.dryRun},
			outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *snapshotPruneOptions) Complete(args arguments) error {
	switch {
	case o.olderThan == nil:
		return exit.Usagef("snapshot prune needs --older-than, such as 720h")
	case *o.olderThan < 0:
		return exit.Usagef("--older-than cannot be negative")
	}
	return args.want(0, 0)
}

func (o *snapshotPruneOptions) Run(_ context.Context, env *environment) error {
	state, err := env.global.state()
	if err != nil {
		return err
	}
	pruned, err := state.Prune(time.Now().Add(-*o.olderThan), o.dryRun)
	if err != nil && len(pruned) == 0 {
		return err
	}
	o.output.print(env.out, map[string][]backup.Pruned{"pruned": pruned}, func() { view.Pruned(env.out, pruned, o.dryRun) })
	if err != nil {
		return exit.With(exit.Partial, err)
	}
	return nil
}
