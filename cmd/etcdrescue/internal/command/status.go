package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type statusOptions struct {
	noArguments
	dataDir string
	from    pastOptions
	output  format
}

func statusCommand(g *globalOptions) *cli.Command {
	o := &statusOptions{}
	return &cli.Command{
		Name: "status", Category: cmdline.GroupLook, Usage: "check etcd's members, their agreement, and the control plane's heartbeats",
		Description: "It finds the other members by itself, and compares their data by hashing one member at a time. It needs no quorum. The exit code is 3\n" +
			"if there is a problem. If no member answers it is 1, and the cause is looked for in the ports, the certificates and the data folder.\n" +
			"Its reach is how far back the WAL, the backups and the archives go.\n\n" +
			"Examples:\n  etcdrescue status\n  etcdrescue status -o json",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "data-dir", Destination: &o.dataDir, Action: notEmpty("folder", "--data-dir"),
				Usage: "if etcd does not answer, read the member's data `FOLDER`", DefaultText: "found on a control-plane node",
			},
			o.from.flag(), outputFlag(&o.output),
		},
		Action: g.lookAction(o),
	}
}

func (o *statusOptions) Run(ctx context.Context, env *environment) error {
	if env.global.snapshot != nil {
		return exit.WithHint(exit.Usagef("status reads live etcd, not --snapshot"), "`etcdrescue snapshot verify` checks a file")
	}
	opened, err := env.openCluster(ctx, source.Config{NeedLive: true, From: o.from.paths})
	if failure, ok := errors.AsType[*etcdstore.DialError](err); ok {
		return o.withoutAnswer(ctx, env, failure)
	} else if err != nil {
		return err
	}
	return o.ofCluster(ctx, env, opened, nil)
}

// ofCluster asks the members. folder is that of one which did not answer, or nil.
func (o *statusOptions) ofCluster(ctx context.Context, env *environment, opened *source.Source, folder *etcdstore.Folder) error {
	env.out.Busy("comparing the members")
	health, err := opened.Live.Health(ctx, 0)
	if err != nil {
		return err
	}
	health.Folder = folder
	health.ProbePeers(ctx)
	store, err := opened.Store(ctx, 0)
	if err != nil {
		return err
	}
	status, err := judgeDatastore(ctx, env, store, health)
	if err != nil {
		return err
	}
	// The members' health matters more than a folder that cannot be read, unless that was named.
	if reach, err := opened.Reach(ctx, store, string(cluster.ReadIdentity(ctx, store))); err == nil {
		status.Reach = view.NewReach(reach, opened.Live.IsKine())
	} else if len(o.from.paths) > 0 || ctx.Err() != nil {
		return err
	} else {
		env.out.Warn(fmt.Sprintf("the reach of the past is not known: %v", err))
	}
	o.output.print(env.out, status, func() { status.Print(env.out) })
	return foundIf(status.HasProblems())
}

func judgeDatastore(ctx context.Context, env *environment, store *registry.Store, health *etcdstore.Health) (view.Status, error) {
	index, err := diagnose.LoadForDatastore(ctx, store, health)
	if err != nil {
		return view.Status{}, err
	}
	report := diagnose.ScanDatastore(index, diagnose.Options{Tool: env.global.invocation().Tool, Health: health})
	return view.NewStatus(index, health, report), nil
}

// withoutAnswer works from what is there. It asks the other members that the data folder lists, and otherwise looks at ports and files.
func (o *statusOptions) withoutAnswer(ctx context.Context, env *environment, failure *etcdstore.DialError) error {
	folder, err := o.readFolder(ctx, env, failure.Config.Local)
	if err != nil {
		return fmt.Errorf("etcd does not answer, and --data-dir cannot be read: %w", err)
	}
	if others := openOthers(ctx, env, failure.Config, folder); others != nil {
		env.out.Warn(fmt.Sprintf("%v; the other members are asked", failure))
		return o.ofCluster(ctx, env, others, folder)
	}
	env.out.Busy("trying etcd's ports")
	store, err := env.emptyStore(ctx)
	if err != nil {
		return err
	}
	status, err := judgeDatastore(ctx, env, store, failure.Health(ctx, folder))
	if err != nil {
		return err
	}
	// A server that turns this client away has given its reason, and there is nothing to add.
	if !status.HasProblems() {
		return exit.WithHint(failure, "etcd's port answers, so check --endpoints, --cacert, --cert and --key")
	}
	o.output.print(env.out, status, func() { status.Print(env.out) })
	return exit.WithHint(failure, "the likely cause is %s; `etcdrescue help etcd down` lists the runbooks", status.Findings[0].Check)
}

// readFolder gives nil if none is known. One that was only discovered need not be readable.
func (o *statusOptions) readFolder(ctx context.Context, env *environment, local etcdstore.Local) (*etcdstore.Folder, error) {
	env.out.Busy("reading the data folder")
	if o.dataDir != "" {
		return past.ReadFolder(ctx, o.dataDir, local.WALDir)
	} else if local.DataDir == "" {
		return nil, nil
	}
	folder, err := past.ReadFolder(ctx, local.DataDir, local.WALDir)
	if err != nil && ctx.Err() == nil {
		env.out.Warn(fmt.Sprintf("the member's data folder cannot be read: %v", err))
	}
	return folder, ctx.Err()
}

// openOthers gives nil unless another member of the folder's cluster answers.
func openOthers(ctx context.Context, env *environment, config etcdstore.Config, folder *etcdstore.Folder) *source.Source {
	if folder == nil {
		return nil
	}
	config.Endpoints = folder.OtherEndpoints(config.Endpoints)
	if len(config.Endpoints) == 0 {
		return nil
	}
	opened, err := env.open(ctx, source.Config{NeedLive: true, Etcd: config})
	if err != nil {
		return nil // their peer ports tell as much
	}
	if status, err := opened.Live.Status(ctx); err != nil || status.ClusterID != folder.ClusterID {
		return nil
	}
	return opened
}
