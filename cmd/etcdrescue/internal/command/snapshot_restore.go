package command

import (
	"context"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
)

type snapshotRestoreOptions struct {
	path          string
	member        backup.Member
	peerURLs      string
	skipHashCheck bool
	output        format
}

func snapshotRestoreCommand(g *globalOptions) *cli.Command {
	o := &snapshotRestoreOptions{}
	return &cli.Command{
		Name: "restore", Usage: "make a new etcd data folder from a snapshot", ArgsUsage: "FILE",
		Description: "This rolls a whole cluster back; `etcdrescue restore` brings back chosen objects. The revision is\n" +
			"bumped and marked compacted, so that no client keeps a stale cache. Run it once for each member.\n" +
			"Only etcd goes back, and not volumes or anything outside the cluster: `etcdrescue diff FILE live` shows the drift.\n\nExamples:\n" +
			"  etcdrescue snapshot restore backup.db --data-dir /var/lib/etcd-new --name cp1 \\\n" +
			"    --initial-cluster cp1=https://10.0.0.1:2380 --initial-advertise-peer-urls https://10.0.0.1:2380",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "data-dir", Usage: "the `FOLDER` to make; it must be absent or empty", Destination: &o.member.DataDir},
			&cli.StringFlag{Name: "wal-dir", Usage: "a separate `FOLDER` for the WAL", Destination: &o.member.WALDir},
			&cli.StringFlag{Name: "name", Value: "default", Usage: "this member's `NAME`", Destination: &o.member.Name},
			&cli.StringFlag{Name: "initial-cluster", Usage: "every member, as `NAME=URL,...`", DefaultText: "this one alone", Destination: &o.member.InitialCluster},
			&cli.StringFlag{Name: "initial-cluster-token", Value: "etcd-cluster", Usage: "the new cluster's `TOKEN`", Destination: &o.member.ClusterToken},
			&cli.StringFlag{Name: "initial-advertise-peer-urls", Value: "http://localhost:2380", Usage: "this member's peer `URLS`", Destination: &o.peerURLs},
			&cli.Uint64Flag{Name: "bump-revision", Value: backup.DefaultRevisionBump, Usage: "raise the revision by `N`", Destination: &o.member.RevisionBump},
			&cli.BoolFlag{Name: "mark-compacted", Hidden: true}, // etcdutl's; it is always done
			skipHashCheckFlag(&o.skipHashCheck), outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *snapshotRestoreOptions) Complete(args arguments) (err error) {
	if o.path, err = args.one(); err != nil {
		return err
	}
	if o.member.DataDir == "" {
		return exit.Usagef("snapshot restore needs --data-dir FOLDER")
	}
	o.member.PeerURLs = strings.Split(o.peerURLs, ",")
	return nil
}

func (o *snapshotRestoreOptions) Run(ctx context.Context, env *environment) error {
	file, err := env.openForEtcd(ctx, o.path, !o.skipHashCheck)
	if err != nil {
		return err
	}
	env.out.Busy("restoring to " + o.member.DataDir)
	revision, err := backup.RestoreSnapshot(ctx, file, o.member)
	if err != nil {
		return err
	}
	restored := struct {
		DataDir  string `json:"dataDir"`
		Revision int64  `json:"revision"`
	}{o.member.DataDir, revision}
	o.output.print(env.out, restored, func() {
		view.RestoredSnapshot(env.out, o.member, revision)
		// The new folder holds the same keys, and can be read again even if FILE was a pipe.
		view.Rollback(env.out, o.member.DataDir, env.global.invocation())
	})
	return nil
}
