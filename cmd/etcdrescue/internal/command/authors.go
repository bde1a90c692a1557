package command

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// authorOptions are --audit-log, for a command that says who made each change.
type authorOptions struct{ auditLogs []string }

func (o *authorOptions) flag() cli.Flag {
	return &cli.StringSliceFlag{
		Name: "audit-log", Usage: "name who did it, from the API server's audit log `FILE`, plain or gzip; repeat it for each", Action: into(&o.auditLogs),
	}
}

// readRequests is nil if no log was given.
func (o *authorOptions) readRequests(ctx context.Context, out *terminal.Terminal, opened *source.Source, since time.Time) (*timeline.Requests, error) {
	if len(o.auditLogs) > 0 {
		out.Busy("reading the audit log")
	}
	return timeline.FetchRequests(ctx, opened, o.auditLogs, since, out.Warn)
}

// ownWrites reads this tool's audit log, if there is one. If it cannot be read, the command goes on without naming this tool's changes.
func ownWrites(ctx context.Context, env *environment, store *registry.Store) timeline.OwnWrites {
	log, err := env.global.readAuditLog()
	if err != nil {
		env.out.Warn("etcdrescue's own changes are not named: " + err.Error())
		return timeline.OwnWrites{}
	}
	return timeline.ReadOwnWrites(log, cluster.ReadIdentity(ctx, store))
}
