package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/redact"
)

type snapshotRedactOptions struct {
	in, path string
	output   format
}

func snapshotRedactCommand(g *globalOptions) *cli.Command {
	o := &snapshotRedactOptions{}
	return &cli.Command{
		Name: "redact", Usage: "make a snapshot for a stranger: the same diagnosis and history, and no values", ArgsUsage: "IN OUT",
		Description: "OUT keeps names, owners, finalizers, states, references and revisions, and nothing else. It is marked,\n" +
			"and nothing can be restored from it. It is as large as IN until it is compressed, and must not exist.\n\nExamples:\n" +
			"  etcdrescue snapshot redact backup.db for-vendor.db && gzip for-vendor.db",
		Flags:  []cli.Flag{outputFlag(&o.output)},
		Action: g.action(o),
	}
}

func (o *snapshotRedactOptions) Complete(args arguments) error {
	if err := args.want(2, 2); err != nil {
		return err
	}
	o.in = args.words[0]
	o.path = args.words[1]
	if o.path == "-" || o.path == "" {
		return exit.Usagef("OUT must be a file's path, not %q", o.path)
	}
	return checkPath(o.in)
}

func (o *snapshotRedactOptions) Run(ctx context.Context, env *environment) error {
	recipients, err := env.global.recipients()
	if err != nil {
		return err
	}
	// The variable has the key of the cluster's own backups, which the stranger could not open.
	if !env.global.wasTyped("recipient") {
		recipients = nil
	}
	if err := durable.Absent(o.path); err != nil {
		return err
	}
	opened, err := env.openPath(ctx, o.in, source.Config{WillVerify: true})
	if err != nil {
		return err
	}
	env.out.Busy("writing " + o.path)
	report, err := redact.Snapshot(ctx, durable.OS{}, opened, o.path, recipients...)
	if err != nil {
		return err
	}
	redacted := struct {
		Path string `json:"path"`
		redact.Report
	}{o.path, report}
	o.output.print(env.out, redacted, func() { view.Redacted(env.out, o.path, report) })
	return nil
}
