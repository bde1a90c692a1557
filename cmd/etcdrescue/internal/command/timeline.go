package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

type timelineOptions struct {
	filter timeline.Options
	// words are types, and objects.
	words   []string
	window  windowOptions
	moment  momentOptions
	authors authorOptions
	output  format
}

func timelineCommand(g *globalOptions) *cli.Command {
	o := &timelineOptions{}
	return &cli.Command{
		Name: "timeline", Category: cmdline.GroupLook, Usage: "show what was created, changed and deleted, and when", ArgsUsage: "[TYPE | TARGET]...",
		Description: "A cascade, such as a namespace's purge, is one line. Times are in UTC. --at and --revision end it there.\n\nExamples:\n" +
			"  etcdrescue timeline --since 02:00 --until 03:00\n" +
			"  etcdrescue timeline deploy secrets -n shop --deleted --from /var/lib/etcd\n" +
			"  etcdrescue timeline deploy/web -n shop\n" +
			"  etcdrescue timeline --since 1h --audit-log /var/log/kubernetes/audit.log",
		Flags: o.moment.flags(o.window.flags(namespaceFlag(&o.filter.Namespace), outputFlag(&o.output),
			&cli.BoolFlag{Name: "deleted", Usage: "only deletions", Destination: &o.filter.Deleted},
			&cli.BoolFlag{Name: "all", Usage: "include routine churn, and every line however many there are", Destination: &o.filter.All},
			o.authors.flag())...),
		Action: g.lookAction(o),
	}
}

func (o *timelineOptions) Complete(args arguments) error {
	for _, word := range args.words {
		// A key may hold a comma.
		if strings.HasPrefix(word, "/") {
			o.words = append(o.words, word)
		} else {
			o.words = append(o.words, splitAtCommas([]string{word})...)
		}
	}
	return o.window.complete(time.Now())
}

func (o *timelineOptions) Run(ctx context.Context, env *environment) (err error) {
	o.window.say(env.out)
	options := o.filter
	options.Window = o.window.window()
	if options.Authors.Requests, err = o.authors.readRequests(ctx, env.out, options.Since); err != nil {
		return err
	}
	opened, asked, err := openRecord(ctx, env, &o.moment)
	if err != nil {
		return err
	}
	options.UntilRevision = asked
	env.out.Busy("reading the past")
	var found timeline.Timeline
	err = opened.ReadPast(ctx, func(store *registry.Store, record *past.Past) error {
		subjects, err := served.PastSubjects(ctx, store, record, o.words, options.Namespace)
		if err != nil {
			return err
		}
		if len(subjects.Names) > 0 {
			env.out.Note(fmt.Sprintf("%s is no type, so this is the timeline of %s", subjects.Names[0], strings.Join(subjects.Keys, ", ")))
		}
		options.Resources = subjects.Resources
		options.Keys = subjects.Keys
		options.Authors.Own = ownWrites(ctx, env, store)
		found, err = timeline.Read(ctx, store, record, options)
		return err
	})
	if err != nil {
		return err
	}
	record := view.Record{Invocation: env.global.invocation(), From: o.moment.from.words(), HasPast: opened.HasPast()}
	o.output.print(env.out, found, func() { view.Timeline(env.out, found, options, record) })
	return nil
}

// openRecord opens the cluster for a command that lists its changes up to a moment, which must be on record.
func openRecord(ctx context.Context, env *environment, when *momentOptions) (opened *source.Source, asked int64, err error) {
	opened, asked, err = when.open(ctx, env, source.Config{OrPastAlone: true})
	if err == nil && asked != 0 {
		_, _, err = opened.NearestView(ctx, asked)
	}
	return opened, asked, err
}
