package command

import (
	"context"
	"math"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

type snapshotVerifyOptions struct {
	global *globalOptions
	paths  []string
	maxAge *time.Duration
	output format
}

func snapshotVerifyCommand(g *globalOptions) *cli.Command {
	o := &snapshotVerifyOptions{global: g}
	return &cli.Command{
		Name: "verify", Usage: "check that backups and archives are whole, recent, and opened by your keys", ArgsUsage: "PATH...",
		Description: "It checks the checksum and every page, and prints each backup's cluster and time. A PATH may be a\n" +
			"folder or an s3:// prefix of backups, or an archive, which is replayed from each base to the next.\n" +
			"With --encryption-config, every encrypted value must open. The exit code is 1 if\n" +
			"any backup fails, and 3 if the newest is older than --max-age.\n\nExamples:\n" +
			"  etcdrescue snapshot verify before.db\n  etcdrescue snapshot verify /var/backups/etcd --max-age 26h",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "max-age", Usage: "the newest backup may be this old, by the cluster's time in it", DefaultText: "any", Action: ifGiven(&o.maxAge)},
			outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *snapshotVerifyOptions) Complete(args arguments) error {
	if o.maxAge != nil && *o.maxAge < 0 {
		return exit.Usagef("--max-age cannot be negative")
	}
	if len(args.words) == 0 && o.global.snapshotPath() != "" {
		args.words = []string{o.global.snapshotPath()}
	}
	o.paths = args.words
	for _, path := range o.paths {
		if err := checkPath(path); err != nil {
			return err
		}
	}
	return args.want(1, math.MaxInt)
}

func (o *snapshotVerifyOptions) Run(ctx context.Context, env *environment) error {
	config, err := env.withGlobalFlags(source.Config{})
	if err != nil {
		return err
	}
	verifier := inspect.Verifier{Config: config}
	if o.output != formatJSON {
		verifier.Whole = func(whole inspect.VerifiedBackup) { view.VerifiedBackup(env.out, whole) }
	}
	backups, failure := verifier.Verify(ctx, o.paths)
	oneFile := len(o.paths) == 1 && len(backups) == 1 && backups[0].Path == o.paths[0]
	switch {
	case o.output != formatJSON || ctx.Err() != nil:
	case !oneFile:
		env.out.PrintJSON(map[string][]inspect.VerifiedBackup{"snapshots": backups})
	case failure == nil:
		env.out.PrintJSON(backups[0])
	}
	if failure != nil || o.maxAge == nil {
		return failure
	}
	if err := inspect.CheckAge(backups, *o.maxAge); err != nil {
		return exit.With(exit.Found, err)
	}
	return nil
}
