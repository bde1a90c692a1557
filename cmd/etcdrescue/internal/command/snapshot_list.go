package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

type snapshotListOptions struct {
	global *globalOptions
	places []string
	output format
}

func snapshotListCommand(g *globalOptions) *cli.Command {
	o := &snapshotListOptions{global: g}
	return &cli.Command{
		Name: "list", Usage: "list what the state folder holds, or the backups in some places", ArgsUsage: "[PLACE]...",
		Description: "It gives each one's time, revisions, size, cluster and expiry. A PLACE is an archive, a backup, or a folder or s3:// prefix of them.\n" +
			"Nothing is verified: `snapshot verify` does that.\n\nExamples:\n" +
			"  etcdrescue snapshot list\n  etcdrescue snapshot list /var/backups/etcd",
		Flags:  []cli.Flag{outputFlag(&o.output)},
		Action: g.action(o),
	}
}

func (o *snapshotListOptions) Complete(args arguments) error {
	o.places = args.words
	if o.global.snapshot != nil {
		return exit.Usagef("snapshot list takes its places as arguments, and not as --snapshot")
	}
	for _, place := range o.places {
		if err := checkPath(place); err != nil {
			return err
		}
	}
	return nil
}

func (o *snapshotListOptions) Run(ctx context.Context, env *environment) error {
	if len(o.places) == 0 {
		return o.listState(ctx, env)
	}
	config, err := env.withGlobalFlags(source.Config{})
	if err != nil {
		return err
	}
	listing, err := inspect.ListBackups(ctx, config, o.places)
	if err == nil || (len(listing.Items) > 0 && ctx.Err() == nil) {
		o.print(env, listing, "")
	}
	return err
}

func (o *snapshotListOptions) listState(ctx context.Context, env *environment) error {
	state, err := env.global.state()
	if err != nil {
		return err
	}
	listing, err := state.List()
	if at, isArchive, _ := archive.Find(ctx, nil, record.DefaultPlace(state.Dir)); isArchive && err == nil {
		err = inspect.AddArchive(ctx, nil, at, &listing)
	}
	if err == nil {
		o.print(env, listing, state.Dir)
	}
	return err
}

func (o *snapshotListOptions) print(env *environment, listing backup.Listing, stateDir string) {
	for _, warning := range listing.Warnings {
		env.out.Warn(warning)
	}
	o.output.print(env.out, listing, func() { view.Listing(env.out, listing, stateDir) })
}
