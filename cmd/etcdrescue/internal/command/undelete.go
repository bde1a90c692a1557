package command

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type undeleteOptions struct {
	requestOptions
	namespace string
	from      pastOptions
	window    windowOptions
}

func undeleteCommand(g *globalOptions) *cli.Command {
	o := &undeleteOptions{}
	return &cli.Command{
		Name: "undelete", Category: cmdline.GroupChange, Usage: "bring back what was deleted, from etcd's history, its WAL and backups", ArgsUsage: "[TARGET]...",
		Description: "Each object returns as it was just before its deletion began, with what that deletion took along. With no\n" +
			"target, it brings back everything deleted after --since, except what controllers routinely delete.\n\nExamples:\n" +
			"  etcdrescue undelete ns/shop --dry-run\n" +
			"  etcdrescue undelete deploy/web -n shop --reason 'deleted by mistake'\n" +
			"  etcdrescue undelete --since 02:10 --until 02:15 --from /var/lib/etcd --from /backups --reason 'a bad prune'",
		Flags:  o.change.guardedFlags(o.window.flags(targetNamespaceFlag(&o.namespace), o.dropOwnersFlag(), o.change.overwriteFlag(), o.from.flag())...),
		Action: g.changeAction(o),
	}
}

func (o *undeleteOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindUndelete, args)
	if err := o.window.complete(time.Now()); err != nil {
		return err
	}
	o.spec.From = o.from.paths
	o.spec.Since = o.window.since
	o.spec.Until = o.window.until
	switch {
	case len(args.words) > 0:
		o.spec.Targets, err = registry.ParseTargets(args.words, o.namespace)
	case o.spec.Since.IsZero():
		err = exit.WithHint(exit.Usagef("undelete needs a TARGET, or --since TIME"), "`etcdrescue timeline --deleted` shows what went, and when")
	default:
		o.spec.Namespace = o.namespace
	}
	return err
}

func (o *undeleteOptions) Run(ctx context.Context, env *environment) error {
	o.window.say(env.out)
	return o.requestOptions.Run(ctx, env)
}
