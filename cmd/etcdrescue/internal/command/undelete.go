package command

import (
	"cmp"
	"context"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type undeleteOptions struct {
	requestOptions
	changes changesOptions
	moment  momentOptions
}

func undeleteCommand(g *globalOptions) *cli.Command {
	o := &undeleteOptions{}
	return &cli.Command{
		Name: "undelete", Category: cmdline.GroupChange, Usage: "bring back what was deleted, from etcd's history, its WAL and backups", ArgsUsage: "[TARGET]...",
		Description: "Each object returns as it was just before its deletion began, with what that deletion took along. With no\n" +
			"target, it brings back everything deleted after --since, except what controllers routinely delete.\n\nExamples:\n" +
			"  etcdrescue undelete ns/shop --dry-run\n" +
			"  etcdrescue undelete deploy/web -n shop --reason 'deleted by mistake'\n" +
			"  etcdrescue undelete --release shop -n shop --reason 'uninstalled by mistake'\n" +
			"  etcdrescue undelete secret/db -n shop --at 02:10 --overwrite --reason 'overwritten by mistake'\n" +
			"  etcdrescue undelete --since 1h --by alice --audit-log audit.log --exclude jobs --dry-run\n" +
			"  etcdrescue undelete --since 02:10 --until 02:15 --from /var/lib/etcd --from /backups --reason 'a bad prune'",
		Flags: o.change.guardedFlags(o.changes.flags(
			targetNamespaceFlag(&o.changes.namespace),
			&cli.StringFlag{
				Name: "release", Usage: "take back the uninstall of the Helm release `NAME`",
				Destination: &o.spec.Release, Action: notEmpty("name", "--release"),
			},
			&cli.Int64Flag{Name: "revision", Usage: "the targets as they were at revision `N`, whether deleted or overwritten since", DefaultText: "none", Action: o.setRevision},
			&cli.StringFlag{Name: "at", Usage: "as --revision, at `TIME`", Action: o.moment.setAt},
			o.dropOwnersFlag(), o.change.overwriteFlag(), o.moment.from.flag(),
		)...),
		Action: g.changeAction(o),
	}
}

func (o *undeleteOptions) setRevision(c *cli.Context, revision int64) error {
	if revision <= 0 {
		return exit.Usagef("--revision must be 1 or more")
	}
	o.spec.Revision = revision
	return o.moment.setRevision(c, revision)
}

func (o *undeleteOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindUndelete, args)
	if err := o.changes.complete(args); err != nil {
		return err
	}
	o.changes.fill(&o.spec)
	o.spec.From = o.moment.from.paths
	o.spec.At = o.moment.at
	hasWindow := !o.spec.Since.IsZero() || !o.spec.Until.IsZero()
	// A second word after a type is an object's name, so several types go in one word, with commas.
	onlyTypes := len(args.words) == 1 && !strings.Contains(args.words[0], "/") && !o.spec.Since.IsZero()
	switch {
	case o.moment.given() && hasWindow:
		err = exit.Usagef("give a moment with --at or --revision, or a window with --since and --until, and not both")
	case o.spec.Release != "" && len(args.words) > 0:
		err = exit.Usagef("give --release or a TARGET, and not both")
	case o.spec.Filter.Narrows() && (o.spec.Release != "" || o.moment.given()):
		err = exit.Usagef("--by, --audit-log, -l and --field-selector choose among deletions, and so do not go with --release, --at or --revision")
	case o.spec.Release != "":
		o.spec.Namespace = cmp.Or(o.spec.Namespace, "default")
	case len(args.words) > 0 && !onlyTypes:
		o.spec.Subjects = nil
		o.spec.Targets, err = registry.ParseTargets(args.words, o.spec.Namespace)
	case o.spec.Since.IsZero():
		err = exit.WithHint(exit.Usagef("undelete needs a TARGET, --release NAME or --since TIME"), "`etcdrescue timeline --deleted` shows what went, and when")
	}
	return err
}

func (o *undeleteOptions) Run(ctx context.Context, env *environment) error {
	o.changes.window.say(env.out)
	return o.requestOptions.Run(ctx, env)
}
