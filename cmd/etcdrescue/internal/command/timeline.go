package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type timelineOptions struct {
	changes      changesOptions
	deleted, all bool
	moment       momentOptions
	output       format
}

func timelineCommand(g *globalOptions) *cli.Command {
	o := &timelineOptions{}
	return &cli.Command{
		Name: "timeline", Category: cmdline.GroupLook, Usage: "show what was created, changed and deleted, and when", ArgsUsage: "[TYPE | TARGET]...",
		Description: "A cascade, such as a namespace's purge, is one line. Times are in UTC. --at and --revision end it there.\n\nExamples:\n" +
			"  etcdrescue timeline --since 02:00 --until 03:00\n" +
			"  etcdrescue timeline deploy secrets -n shop --deleted --from /var/lib/etcd\n" +
			"  etcdrescue timeline deploy/web -n shop\n" +
			"  etcdrescue timeline --since 1h --by flux --audit-log /var/log/kubernetes/audit.log",
		Flags: o.moment.flags(o.changes.flags(namespaceFlag(&o.changes.namespace), outputFlag(&o.output),
			&cli.BoolFlag{Name: "deleted", Usage: "only deletions", Destination: &o.deleted},
			&cli.BoolFlag{Name: "all", Usage: "include routine churn, and every line however many there are", Destination: &o.all})...),
		Action: g.lookAction(o),
	}
}

func (o *timelineOptions) Complete(args arguments) error { return o.changes.complete(args) }

func (o *timelineOptions) Run(ctx context.Context, env *environment) error {
	o.changes.window.say(env.out)
	options := timeline.Options{Window: o.changes.window.window(), Namespace: o.changes.namespace, Deleted: o.deleted, All: o.all}
	opened, asked, err := openRecord(ctx, env, &o.moment)
	if err != nil {
		return err
	}
	if options.Authors.Requests, err = o.changes.authors.readRequests(ctx, env.out, opened, options.Since); err != nil {
		return err
	}
	options.UntilRevision = asked
	env.out.Busy("reading the past")
	var found timeline.Timeline
	err = opened.ReadPast(ctx, func(store *registry.Store, record *past.Past) error {
		subjects, err := served.PastSubjects(ctx, store, record, o.changes.subjects, options.Namespace)
		if err != nil {
			return err
		}
		if len(subjects.Names) > 0 {
			env.out.Note(fmt.Sprintf("%s is no type, so this is the timeline of %s", subjects.Names[0], strings.Join(subjects.Keys, ", ")))
		}
		if options.Filter, err = served.PastFilter(ctx, store, record, o.changes.filter, subjects, options.Namespace); err != nil {
			return err
		}
		if options.Matches, err = served.Matcher(store, options.Filter); err != nil {
			return err
		}
		options.Keys = subjects.Keys
		options.Authors.Own = ownWrites(ctx, env, store)
		found, err = timeline.Read(ctx, store, record, options)
		return err
	})
	if err != nil {
		return err
	}
	record := view.Record{Invocation: env.global.invocation(), HasPast: opened.HasPast(), Selection: o.asRequest(options)}
	o.output.print(env.out, found, func() { view.Timeline(env.out, found, options, record) })
	return nil
}

// asRequest is the same selection, as a command that takes it back would be given it.
func (o *timelineOptions) asRequest(resolved timeline.Options) plan.Spec {
	spec := plan.Spec{From: o.moment.from.typed, Revision: resolved.UntilRevision}
	o.changes.fill(&spec)
	spec.Filter.AuditLogs = o.changes.authors.auditLogs
	if len(resolved.Keys) == 0 {
		spec.Subjects = nil
		spec.Filter.Resources = resolved.Resources
	}
	return spec
}

// openRecord opens the cluster for a command that lists its changes up to a moment, which must be on record.
func openRecord(ctx context.Context, env *environment, when *momentOptions) (opened *source.Source, asked int64, err error) {
	opened, asked, err = when.open(ctx, env, source.Config{OrPastAlone: true})
	if err == nil && asked != 0 {
		_, _, err = opened.NearestView(ctx, asked)
	}
	return opened, asked, err
}
