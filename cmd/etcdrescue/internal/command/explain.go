package command

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type explainOptions struct {
	diagnosis      diagnosisOptions
	namespace      string
	target         registry.Target
	all, ifDeleted bool
	output         format
}

func explainCommand(g *globalOptions) *cli.Command {
	o := &explainOptions{}
	return &cli.Command{
		Name: "explain", Category: cmdline.GroupLook, Usage: "show what blocks one object, the evidence, and the fix for each cause", ArgsUsage: "TARGET",
		Description: "It takes any object, stuck or not. The exit code is 3 if it, or anything that holds it, has a problem.\n" +
			"With --if-deleted it shows instead what a plain kubectl delete would take along.\n\n" +
			"Examples:\n  etcdrescue explain ns/payments\n  etcdrescue explain pod db-0 -n ledger --all\n  etcdrescue explain sts/db -n ledger --if-deleted",
		Flags: o.diagnosis.flags(
			targetNamespaceFlag(&o.namespace), outputFlag(&o.output),
			&cli.BoolFlag{Name: "all", Usage: "show every fix of each cause, and cut no list", Destination: &o.all},
			&cli.BoolFlag{Name: "if-deleted", Usage: "forecast what kubectl delete would do, and change nothing", Destination: &o.ifDeleted},
		),
		Action: g.lookAction(o),
	}
}

func (o *explainOptions) Complete(args arguments) (err error) {
	o.target, err = oneTarget(args, o.namespace)
	return err
}

func (o *explainOptions) Run(ctx context.Context, env *environment) error {
	p, err := o.diagnosis.load(ctx, env, source.Config{}, nil)
	if err != nil {
		return err
	}
	key, err := o.target.Resolve(p.index.Store.Layout, p.index.Catalog)
	if err != nil {
		return err
	}
	if o.ifDeleted {
		return o.forecastDeletion(env, p.index, key)
	}
	subject, err := p.index.CloseUp(ctx, key)
	if err != nil {
		return err
	}
	explanation, found := diagnose.Explain(p.index, subject, p.options)
	if !found {
		return o.nothingToExplain(env, p.index, key)
	}
	o.output.print(env.out, explanation, func() { view.Explanation(env.out, p.index, explanation, o.all) })
	return foundIf(explanation.HasProblems())
}

// forecastDeletion shows what a plain kubectl delete would do.
func (o *explainOptions) forecastDeletion(env *environment, index *cluster.Index, key string) error {
	object := index.Get(key)
	switch {
	case object == nil:
		return o.nothingToExplain(env, index, key)
	case !object.IsAPIObject() || object.Misfiled != nil || object.Is(cluster.Unreadable) || object.Is(cluster.Foreign):
		return exit.WithCommand(fmt.Errorf("kubectl cannot delete %s, as the API server cannot read it as that object", key),
			"to see what removing it from etcd would do, run", env.global.invocation().LookCommand("delete", key, "--dry-run"))
	}
	deletion := forecast.Change{Requests: []forecast.Request{{Verb: forecast.Delete, Object: object}}}
	result := view.Forecast{Index: index, Key: key, Forecast: forecast.New(index).Run(deletion), Caveats: diagnose.Caveats(index), All: o.all}
	if o.output == formatJSON {
		result.PrintJSON(env.out)
	} else {
		result.Print(env.out)
	}
	return nil
}

func (o *explainOptions) nothingToExplain(env *environment, index *cluster.Index, key string) error {
	history := append([]string{"history", key}, o.diagnosis.moment.from.words()...)
	return exit.WithCommand(fmt.Errorf("%s was not found: there is no key %s", index.Name(key), key),
		"if it has just gone, see", env.global.invocation().LookCommand(history...))
}
