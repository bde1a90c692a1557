package command

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type reportOptions struct {
	version   string
	path      string
	diagnosis diagnosisOptions
	filter    diagnose.Filter
	window    windowOptions
	authors   authorOptions
	output    format
}

func reportCommand(g *globalOptions, version string) *cli.Command {
	o := &reportOptions{version: version}
	return &cli.Command{
		Name: "report", Category: cmdline.GroupKeep, Usage: "write one HTML page for a ticket: findings, timeline, members and operations",
		Description: "The page loads nothing, and holds no value of a Secret, a ConfigMap or an environment variable. The exit code is 0\n" +
			"once it is written, whatever it says. --since, --until and --audit-log apply to its timeline.\n\nExamples:\n" +
			"  etcdrescue report --out incident.html --since 6h\n  etcdrescue report --out backup.html --snapshot backup.db",
		Flags: o.diagnosis.flags(o.window.flags(
			&cli.StringFlag{Name: "out", Usage: "write the page to a new `FILE`; required", Destination: &o.path},
			ignoreFlag(&o.filter.Ignored), o.authors.flag(), outputFlag(&o.output))...),
		Action: g.action(o),
	}
}

func (o *reportOptions) Complete(args arguments) error {
	if o.path == "" {
		return exit.Usagef("report needs --out FILE.html")
	}
	return cmp.Or(args.want(0, 0), o.window.complete(time.Now()))
}

func (o *reportOptions) Run(ctx context.Context, env *environment) error {
	if err := durable.Absent(o.path); err != nil {
		return err
	}
	o.window.say(env.out)
	p, err := o.diagnosis.load(ctx, env, source.Config{AllHistory: true}, nil)
	if err != nil {
		return err
	}
	requests, err := o.authors.readRequests(ctx, env.out, p.source, o.window.since.Instant)
	if err != nil {
		return err
	}
	report := o.gather(ctx, env, p, requests)
	// An interrupt must end the command, and not give a page with parts missing.
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := durable.Create(durable.OS{}, o.path, report.WriteHTML, nil); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	if o.output == formatJSON {
		report.PrintJSON(env.out, o.path)
	} else {
		report.Print(env.out, o.path)
	}
	return nil
}

// gather goes on without a part that cannot be read. On an unhealthy cluster the other parts are still worth writing.
func (o *reportOptions) gather(ctx context.Context, env *environment, p examined, requests *timeline.Requests) view.Report {
	report := view.Report{
		Index: p.index, Snapshot: env.global.snapshotPath(), Version: o.version,
		Scan: p.scan(ctx, o.filter), Health: p.options.Health, Window: o.window.window(),
	}
	warnIfLacking := func(part string, err error) {
		if err != nil && ctx.Err() == nil {
			env.out.Warn(fmt.Sprintf("the report lacks %s: %v", part, err))
		}
	}
	report.Stats, report.StatsErr = measure(ctx, env.out, p.index.Store, p.asked, 1)
	warnIfLacking("the sizes", report.StatsErr)

	env.out.Busy("reading the past")
	report.TimelineErr = p.source.ReadPast(ctx, func(store *registry.Store, record *past.Past) (err error) {
		authors := timeline.Authors{Requests: requests, Own: ownWrites(ctx, env, store)}
		report.Timeline, err = timeline.Read(ctx, store, record, timeline.Options{Window: report.Window, UntilRevision: p.asked, Authors: authors})
		return err
	})
	warnIfLacking("the timeline", report.TimelineErr)

	report.Log, report.LogErr = env.global.readAuditLog()
	warnIfLacking("the operations", report.LogErr)
	return report
}
