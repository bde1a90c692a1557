package main

import (
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

func timelineCommand() *cli.Command {
	return &cli.Command{
		Name: "timeline", Category: groupLook, Usage: "show what was created, changed and deleted, and when", ArgsUsage: "[TYPE]...",
		Description: "A cascade, such as a namespace's purge, is one line. Times are in UTC.\n\nExamples:\n" +
			"  etcdrescue timeline --since 02:00 --until 03:00\n" +
			"  etcdrescue timeline deploy secrets -n shop --deleted --from /var/lib/etcd\n" +
			"  etcdrescue timeline --since 1h --audit-log /var/log/kubernetes/audit.log",
		Flags: windowFlags(namespaceFlag(), outputFlag(),
			&cli.BoolFlag{Name: "deleted", Usage: "only deletions"},
			&cli.BoolFlag{Name: "all", Usage: "include routine churn, and every line however many there are"},
			auditLogFlag()),
		Action: action(runTimeline),
	}
}

func auditLogFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "audit-log", Usage: "name who did it, from the API server's audit log `FILE`, plain or gzip; repeat it for each"}
}

func runTimeline(s *session) (err error) {
	options := timeline.Options{Namespace: s.String("namespace"), Deleted: s.Bool("deleted"), All: s.Bool("all")}
	if options.Since, options.Until, err = s.window(); err != nil {
		return err
	}
	types := splitAtCommas(s.Args().Slice())
	if i := slices.IndexFunc(types, func(name string) bool { return strings.Contains(name, "/") }); i >= 0 {
		return withHint(usagef("timeline takes types, and %q names an object", types[i]), "`etcdrescue history` follows one object")
	}
	if options.Authors.Requests, err = s.readAPIAuditLogs(options.Since); err != nil {
		return err
	}
	opened, err := s.openSource(source.Config{OrPastAlone: true})
	if err != nil {
		return err
	}
	s.busy("reading the past")
	return opened.ReadPast(s.ctx, func(store *registry.Store, record *past.Past) (err error) {
		if options.Resources, err = s.resolvePastTypes(store, record, types); err != nil {
			return err
		}
		options.Authors.Own = s.ownWrites(store)
		found, err := timeline.Read(s.ctx, store, record, options)
		if err != nil {
			return err
		} else if s.wantsJSON() {
			return s.printJSON(found)
		}
		return s.printTimeline(found, options)
	})
}

func (s *session) readAPIAuditLogs(since time.Time) (*timeline.Requests, error) {
	if !s.IsSet("audit-log") {
		return nil, nil
	}
	s.busy("reading the audit log")
	// A change just before the window may be listed, as the clock cannot place it exactly.
	requests, err := timeline.ReadRequests(s.ctx, s.StringSlice("audit-log"), since.Add(-time.Hour))
	if err == nil && requests.Unreadable > 0 {
		s.sayf("warning: %s of the audit log could not be read", amount.Count(requests.Unreadable, "line"))
	}
	return requests, err
}
