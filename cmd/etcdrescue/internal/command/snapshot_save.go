package command

import (
	"context"
	"errors"

	"filippo.io/age"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

type snapshotSaveOptions struct {
	path     string
	unsealed bool
	moment   momentOptions
	output   format
}

func snapshotSaveCommand(g *globalOptions) *cli.Command {
	o := &snapshotSaveOptions{}
	return &cli.Command{
		Name: "save", Usage: "save a snapshot of live etcd, or of a moment in the past, and verify it", ArgsUsage: "FILE",
		Description: "The file is one that etcdutl accepts. An existing file is never overwritten, and the disk must\n" +
			"keep the room that etcd needs. --recipient seals it with age. A moment of the past is refused unless all\n" +
			"of it is on record. FILE may be s3://BUCKET/KEY.\n\nExamples:\n" +
			"  etcdrescue snapshot save before.db\n" +
			"  etcdrescue snapshot save then.db --at 02:13 --from /var/lib/etcd --from /backups",
		Flags:  o.moment.flags(unsealedFlag(&o.unsealed), outputFlag(&o.output)),
		Action: g.action(o),
	}
}

func (o *snapshotSaveOptions) Complete(args arguments) (err error) {
	if o.path, err = args.one(); err != nil {
		return err
	}
	if err := place.CheckWritable(o.path); err != nil {
		return exit.Usagef("%w", err)
	}
	return nil
}

func (o *snapshotSaveOptions) Run(ctx context.Context, env *environment) error {
	recipients, err := env.global.recipientsFor(o.path, o.unsealed)
	if err != nil {
		return err
	}
	save := func(path string) (backup.SnapshotInfo, error) { return o.save(ctx, env, path, recipients) }
	info, err := backup.SaveTo(ctx, &env.global.buckets, o.path, save)
	if err != nil {
		return err
	}
	saved := struct {
		Path string `json:"path"`
		backup.SnapshotInfo
	}{o.path, info}
	o.output.print(env.out, saved, func() { view.SavedSnapshot(env.out, o.path, info) })
	return nil
}

func (o *snapshotSaveOptions) save(ctx context.Context, env *environment, path string, recipients []age.Recipient) (info backup.SnapshotInfo, err error) {
	switch {
	case o.moment.given():
		return saveMoment(ctx, env, &o.moment, path, recipients...)
	case env.global.snapshot != nil:
		return info, exit.Usagef("snapshot save reads live etcd, not --snapshot, unless it is given --at or --revision")
	case len(o.moment.from.paths) > 0:
		return info, exit.Usagef("snapshot save reads --from only for --at or --revision")
	}
	opened, err := env.openCluster(ctx, source.Config{NeedLive: true})
	if err != nil {
		return info, err
	}
	return backup.SaveSnapshot(ctx, durable.OS{}, opened.Live, path, env.out.Busy("saving "+o.path), recipients...)
}

func saveMoment(ctx context.Context, env *environment, when *momentOptions, path string, recipients ...age.Recipient) (info backup.SnapshotInfo, err error) {
	if err := durable.Absent(path); err != nil {
		return info, err
	}
	opened, revision, err := when.open(ctx, env, source.Config{WillVerify: true})
	if err != nil {
		return info, err
	}
	env.out.Busy("saving " + path)
	info, err = backup.SaveMoment(ctx, durable.OS{}, opened, revision, path, recipients...)
	if errors.Is(err, past.ErrGap) {
		return info, exit.WithHint(err, "give --from an archive, or a member's data folder and a backup that is newer than the start of its oldest WAL file, "+
			"or bring back single objects with `etcdrescue undelete`")
	}
	if unproved, ok := errors.AsType[*past.UnprovedError](err); ok {
		return info, exit.WithHint(unproved, "a later backup or a member's data folder, given with --from, may prove it; "+
			"if you know that a backup or an archive's run is this cluster's, give it as --snapshot")
	}
	return info, err
}
