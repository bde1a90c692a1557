package command

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

type recordOptions struct {
	global          *globalOptions
	to, metricsFile string
	from            pastOptions
	keep            time.Duration
	unsealed        bool
	recipients      seal.Recipients
}

func recordCommand(g *globalOptions) *cli.Command {
	o := &recordOptions{global: g}
	from := o.from.flag()
	from.Usage = "fill in what etcd compacted while the recorder was down from the WAL in `FOLDER`"
	return &cli.Command{
		Name: "record", Category: cmdline.GroupKeep, Usage: "keep every revision in a folder or a bucket, until it is stopped",
		Description: "Every command reads the archive with --from PLACE, and finds a folder that this node records to by itself. At most\n" +
			"2 s of writes are at risk in a folder, and 20 s in a bucket. A bucket is set up with the usual AWS_* variables.\n" +
			"`etcdrescue help before-you-need-it` has the steps.\n\nExamples:\n" +
			"  etcdrescue record\n  etcdrescue record --to s3://backups/prod --recipient age1...",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "to", EnvVars: []string{"ETCDRESCUE_RECORD_TO"}, Destination: &o.to, Action: notEmpty("place", "--to"),
				Usage: "the archive's `PLACE`: a folder, or s3://BUCKET/PREFIX", DefaultText: "archive, in the state folder",
			},
			keepFlag(&o.keep, "the archive's past"),
			unsealedFlag(&o.unsealed),
			&cli.StringFlag{
				Name: "metrics-file", EnvVars: []string{"ETCDRESCUE_METRICS_FILE"}, Destination: &o.metricsFile,
				Usage: "keep the lag in `FILE`, for Prometheus's textfile collector",
			},
			from,
		},
		Action: g.action(o),
	}
}

func unsealedFlag(unsealed *bool) cli.Flag {
	return &cli.BoolFlag{
		Name: "unsealed", EnvVars: []string{"ETCDRESCUE_UNSEALED"}, Destination: unsealed,
		Usage: "let a bucket have the cluster's data, Secrets included, with no --recipient",
	}
}

// recipientsFor gives a bucket nothing in the clear, unless that was asked for.
func (g *globalOptions) recipientsFor(path string, unsealed bool) (seal.Recipients, error) {
	recipients, err := g.recipients()
	switch {
	case err != nil:
		return nil, err
	case unsealed && len(recipients) > 0:
		return nil, exit.Usagef("give --recipient or --unsealed, and not both; ETCDRESCUE_RECIPIENT counts as --recipient")
	case place.IsBucket(path) && !unsealed && len(recipients) == 0:
		return nil, exit.WithHint(exit.Usagef("a bucket would get every Secret in the clear"),
			"give --recipient a public key from `age-keygen`, or else --unsealed")
	}
	return recipients, nil
}

func (o *recordOptions) Complete(args arguments) (err error) {
	if o.global.snapshot != nil {
		return exit.Usagef("record reads live etcd, not --snapshot")
	}
	if err := place.CheckWritable(o.to); err != nil {
		return exit.Usagef("--to: %w", err)
	}
	if at, inArchive := archive.Locate(o.to); inArchive {
		return exit.Usagef("--to takes the place that holds %s, and nothing in that", at.Root)
	}
	if o.recipients, err = o.global.recipientsFor(o.to, o.unsealed); err != nil {
		return err
	}
	return args.want(0, 0)
}

func (o *recordOptions) Run(ctx context.Context, env *environment) error {
	state, err := env.global.state()
	if err != nil {
		return err
	}
	if o.to == "" {
		o.to = record.DefaultPlace(state.Dir)
	} else if o.to, err = place.Abs(o.to); err != nil {
		return err
	}
	var speaking sync.Mutex
	inTurn := func(say func(string)) func(string) {
		return func(text string) {
			speaking.Lock()
			defer speaking.Unlock()
			say(text)
		}
	}
	config := record.Config{
		To: o.to, Access: &env.global.buckets, Recipients: o.recipients, Keep: o.keep, StateDir: state.Dir, MetricsFile: o.metricsFile,
		WALs: o.from.paths, Disk: durable.OS{}, Note: inTurn(env.out.Note), Warn: inTurn(env.out.Warn),
	}
	if len(config.WALs) == 0 && env.global.kube.cluster == nil {
		config.WALs = discover.FindPast(discover.Host{Root: env.global.hostRoot})
	}
	opening, err := env.clusterConfig(ctx, source.Config{NeedLive: true})
	if err != nil {
		return err
	}
	opening.Observer = source.Observer{Discovered: opening.Observer.Discovered, Warning: config.Warn}
	config.Connect = func(ctx context.Context) (*etcdstore.Live, io.Closer, error) {
		opened, err := source.Open(ctx, opening)
		opening.Observer.Discovered = nil
		if err != nil {
			return nil, nil, asUsageError(err)
		}
		return opened.Live, opened, nil
	}
	if err = record.Run(ctx, config); err != nil && !exit.Decided(err) {
		return exit.With(exit.Failed, err)
	}
	return err
}
