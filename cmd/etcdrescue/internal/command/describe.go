package command

import (
	"context"
	"errors"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

type describeOptions struct {
	objects     objectOptions
	showSecrets bool
	output      format
}

func describeCommand(g *globalOptions) *cli.Command {
	o := &describeOptions{}
	return &cli.Command{
		Name: "describe", Category: cmdline.GroupLook, Usage: "describe objects with their events, as kubectl describe does",
		ArgsUsage: "TYPE [NAME...] | TYPE/NAME... | KEY...",
		Description: "These are kubectl's own describers, so the ages of events count from the wall clock.\n\nExamples:\n" +
			"  etcdrescue describe pod db-0 -n ledger --snapshot backup.db\n  etcdrescue describe nodes",
		Flags:  o.objects.flags(showSecretsFlag(&o.showSecrets), outputFlag(&o.output)),
		Action: g.lookAction(o),
	}
}

func (o *describeOptions) Complete(args arguments) error { return o.objects.complete(args) }

type describedObject struct {
	Key  string `json:"key"`
	Text string `json:"text"`
}

func (o *describeOptions) Run(ctx context.Context, env *environment) error {
	reader, queries, err := o.objects.open(ctx, env)
	if err != nil {
		return err
	}
	handler, err := kubeapi.NewHandler(ctx, reader, kubeapi.Options{HideSecrets: !o.showSecrets})
	if err != nil {
		return err
	}
	var result output.Result
	described := []describedObject{}
	show := func(d kubeapi.Description) error {
		for _, warning := range d.Warnings {
			env.out.Warn(warning)
		}
		if object := d.Object; object.Err != nil {
			result.Skipped = append(result.Skipped, output.Problem{Key: object.Stored.Key, Err: object.Err, Locked: object.Locked()})
			return nil
		}
		result.Printed++
		if o.output == formatJSON {
			described = append(described, describedObject{d.Object.Stored.Key, d.Text})
			return nil
		}
		if result.Printed > 1 {
			d.Text = "\n\n" + d.Text
		}
		_, err := io.WriteString(env.out.Verbatim(), d.Text)
		return err
	}
	for _, q := range queries {
		err := handler.Describe(ctx, q, show)
		if missing, ok := errors.AsType[*served.NotFoundError](err); ok {
			result.Missing = append(result.Missing, missing)
		} else if err != nil {
			return err
		}
	}
	if o.output == formatJSON {
		env.out.PrintJSON(map[string][]describedObject{"descriptions": described})
	}
	return o.objects.reportUnprinted(env.out, reader.Store, result, queries)
}
