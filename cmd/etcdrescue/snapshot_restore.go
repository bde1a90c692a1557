package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
)

func snapshotRestoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Usage: "make a new etcd data folder from a snapshot", ArgsUsage: "FILE",
		Description: "This rolls a whole cluster back; `etcdrescue restore` brings back chosen objects. The revision is\n" +
			"bumped and marked compacted, so that no client keeps a stale cache. Run it once for each member.\n\nExamples:\n" +
			"  etcdrescue snapshot restore backup.db --data-dir /var/lib/etcd-new --name cp1 \\\n" +
			"    --initial-cluster cp1=https://10.0.0.1:2380 --initial-advertise-peer-urls https://10.0.0.1:2380",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "data-dir", Usage: "the `FOLDER` to make; it must be absent or empty"},
			&cli.StringFlag{Name: "wal-dir", Usage: "a separate `FOLDER` for the WAL"},
			&cli.StringFlag{Name: "name", Value: "default", Usage: "this member's `NAME`"},
			&cli.StringFlag{Name: "initial-cluster", Usage: "every member, as `NAME=URL,...`", DefaultText: "this one alone"},
			&cli.StringFlag{Name: "initial-cluster-token", Value: "etcd-cluster", Usage: "the new cluster's `TOKEN`"},
			&cli.StringFlag{Name: "initial-advertise-peer-urls", Value: "http://localhost:2380", Usage: "this member's peer `URLS`"},
			&cli.Uint64Flag{Name: "bump-revision", Value: backup.DefaultRevisionBump, Usage: "raise the revision by `N`"},
			&cli.BoolFlag{Name: "mark-compacted", Hidden: true}, // etcdutl's; it is always done
			skipHashCheckFlag(), outputFlag(),
		},
		Action: action(restoreSnapshot),
	}
}

func restoreSnapshot(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	member := backup.Member{
		DataDir: s.String("data-dir"), WALDir: s.String("wal-dir"), Name: s.String("name"), PeerURLs: strings.Split(s.String("initial-advertise-peer-urls"), ","),
		InitialCluster: s.String("initial-cluster"), ClusterToken: s.String("initial-cluster-token"), RevisionBump: s.Uint64("bump-revision"),
	}
	if member.DataDir == "" {
		return usagef("snapshot restore needs --data-dir FOLDER")
	}
	file, err := s.openForEtcd(s.Args().First(), !s.Bool("skip-hash-check"))
	if err != nil {
		return err
	}
	s.busy("restoring to " + member.DataDir)
	revision, err := backup.RestoreSnapshot(s.ctx, file, member)
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		return s.printJSON(struct {
			DataDir  string `json:"dataDir"`
			Revision int64  `json:"revision"`
		}{member.DataDir, revision})
	}
	s.printProse("Restored to %s as the member %s, at revision %d.", member.DataDir, member.Name, revision)
	s.printProse("Stop every API server and every old member, start etcd on the new folders, then the API servers.")
	return nil
}
