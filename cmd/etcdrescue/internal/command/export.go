package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/export"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type exportOptions struct {
	request served.Request
	dir     string
	export  export.Options
	moment  momentOptions
	output  format
}

func exportCommand(g *globalOptions) *cli.Command {
	o := &exportOptions{}
	return &cli.Command{
		Name: "export", Category: cmdline.GroupKeep, Usage: "write objects as manifests for kubectl apply or a GitOps repository", ArgsUsage: "TARGET... | TYPE[,TYPE...]",
		Description: "A namespace or CRD comes with its content. What controllers make is left out unless it is named, and so\n" +
			"are Secrets. It never replaces a file.\n\nExamples:\n" +
			"  etcdrescue export ns/shop --out-dir shop --snapshot last-night.db\n" +
			"  etcdrescue export deploy,svc -n shop -l app=web --at 02:10 --out-dir web",
		Flags: o.moment.flags(
			&cli.StringFlag{Name: "out-dir", Usage: "write one file for each object under `DIR`; required", Destination: &o.dir},
			&cli.BoolFlag{Name: "show-secrets", Usage: "export Secrets too, unencrypted", Destination: &o.export.Secrets},
			namespaceFlag(&o.request.Namespace), allNamespacesFlag(&o.request.AllNamespaces), selectorFlag(&o.request.LabelSelector),
			fieldSelectorFlag(&o.request.FieldSelector), outputFlag(&o.output)),
		Action: g.action(o),
	}
}

func (o *exportOptions) Complete(args arguments) error {
	o.request.Args = args.words
	if err := args.want(1, math.MaxInt); err != nil {
		return err
	}
	if o.dir == "" {
		return exit.Usagef("export needs --out-dir DIR")
	}
	return nil
}

func (o *exportOptions) Run(ctx context.Context, env *environment) error {
	exported, index, err := o.read(ctx, env)
	if err != nil {
		return err
	}
	env.out.Busy("writing the files")
	if err := exported.Write(ctx, durable.OS{}, o.dir); errors.Is(err, fs.ErrExist) {
		return exit.WithHint(err, "give an --out-dir that does not hold these files")
	} else if err != nil {
		// An interrupt ends here too: its usual "nothing was changed" would be false, as some files may have been written.
		return exit.With(exit.Failed, fmt.Errorf("writing to %s: %w", o.dir, err))
	}
	o.output.print(env.out, exported, func() { view.Export(env.out, index, exported, o.dir) })
	switch {
	case len(exported.Files) == 0:
		return errors.New("nothing was exported")
	case len(exported.Failed) > 0:
		err := fmt.Errorf("%s could not be exported", amount.Count(len(exported.Failed), "object"))
		return exit.With(exit.Found, exit.WithHint(err, "give --encryption-config for one that is encrypted; `etcdrescue scan` says what to do about damage"))
	}
	return nil
}

func (o *exportOptions) read(ctx context.Context, env *environment) (*export.Export, *cluster.Index, error) {
	opened, err := openReader(ctx, env, &o.moment, source.Config{WillVerify: true})
	if err != nil {
		return nil, nil, err
	}
	env.out.Busy("reading objects")
	// An export must be of one revision, so a compaction meanwhile is an error.
	index, err := plan.LoadPast(ctx, opened.Store)
	if err != nil {
		return nil, nil, err
	}
	queries, err := opened.Queries(ctx, o.request)
	if errors.Is(err, served.ErrBadSelector) {
		return nil, nil, exit.Usagef("%w", err)
	} else if err != nil {
		return nil, nil, err
	}
	exported, err := export.Make(ctx, opened.Reader, index, queries, o.export)
	return exported, index, err
}
