package command

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type scanOptions struct {
	diagnosis          diagnosisOptions
	filter             diagnose.Filter
	checks             []string
	allNamespaces, all bool
	output             format
}

func scanCommand(g *globalOptions) *cli.Command {
	o := &scanOptions{}
	return &cli.Command{
		Name: "scan", Category: cmdline.GroupLook, Usage: "list everything stuck, orphaned or unreadable, root causes first",
		Description: "The exit code is 3 if there is a problem; notes alone give 0. With -n, a cause outside the\n" +
			"namespace is still listed if it holds up something inside.\n\nExamples:\n  etcdrescue scan\n  etcdrescue scan -n shop --check pod-stuck\n  etcdrescue scan --snapshot backup.db -o json\n" +
			"  etcdrescue scan -o prometheus --ignore value-locked",
		Flags: o.diagnosis.flags(
			namespaceFlag(&o.filter.Namespace), allNamespacesFlag(&o.allNamespaces), outputFlag(&o.output, string(formatPrometheus)), ignoreFlag(&o.filter.Ignored),
			&cli.StringSliceFlag{Name: "check", Usage: "only the findings of `CHECK`; repeat it, or separate them with commas", Action: into(&o.checks)},
			&cli.BoolFlag{Name: "all", Usage: "list every finding, however many are alike", Destination: &o.all},
		),
		Action: g.lookAction(o),
	}
}

func (o *scanOptions) Complete(args arguments) (err error) {
	if err := args.want(0, 0); err != nil {
		return err
	}
	if o.allNamespaces {
		o.filter.Namespace = ""
	}
	o.filter.Checks, err = parseEach(commaList(o.checks), parseCheck)
	return err
}

func (o *scanOptions) Run(ctx context.Context, env *environment) error {
	var result view.ScanResult
	p, err := o.diagnosis.load(ctx, env, source.Config{}, func(p examined) {
		p.options.NoFixes = o.output == formatPrometheus
		result = p.scan(ctx, o.filter)
	})
	// An interrupt must end the command, and not become a caveat.
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	switch o.output {
	case formatJSON:
		env.out.PrintJSON(result)
	case formatPrometheus:
		err = view.Metrics(env.out, result, o.filter.Checks)
	default:
		view.Scan(env.out, p.index, result, o.all, o.diagnosis.rescan(env, p))
	}
	return cmp.Or(err, foundIf(result.HasProblems()))
}
