package command

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

type getOptions struct {
	objects  objectOptions
	printing output.Options
	printer  *output.Printer
}

func getCommand(g *globalOptions) *cli.Command {
	o := &getOptions{}
	return &cli.Command{
		Name: "get", Category: cmdline.GroupLook, Usage: "list or print objects, as kubectl get does",
		ArgsUsage: "TYPE[,TYPE...] [NAME...] | TYPE/NAME... | KEY...",
		Description: "A value that cannot be read is reported, and the rest are printed. Ages in a snapshot count from its\n" +
			"last heartbeat.\n\nExamples:\n" +
			"  etcdrescue get pods -A -o wide --snapshot backup.db\n" +
			"  etcdrescue get configmaps -n shop --deleted\n" +
			"  etcdrescue get deploy/web -n shop --at 02:13 --export | kubectl apply -f -",
		Flags: o.objects.flags(
			&cli.StringFlag{
				Name: "output", Aliases: []string{"o"}, Destination: &o.printing.Format,
				Usage: "`FORMAT`: wide, name, yaml, json, raw, jsonpath=, custom-columns= or go-template=",
			},
			&cli.StringFlag{Name: "sort-by", Usage: "sort by the field at `JSONPATH`", Destination: &o.printing.SortBy},
			&cli.BoolFlag{Name: "no-headers", Usage: "leave out a table's header", Destination: &o.printing.NoHeaders},
			&cli.BoolFlag{Name: "show-labels", Usage: "add a column of labels", Destination: &o.printing.ShowLabels},
			managedFieldsFlag(&o.printing.Form),
			&cli.BoolFlag{Name: "deleted", Usage: "show the last state of what was deleted and is still on record", Destination: &o.objects.request.Deleted},
			exportFlag(&o.printing.Form),
		),
		Action: g.lookAction(o),
	}
}

func managedFieldsFlag(form *served.Form) cli.Flag {
	return &cli.BoolFlag{Name: "show-managed-fields", Usage: "keep metadata.managedFields", Destination: &form.ManagedFields}
}

func exportFlag(form *served.Form) cli.Flag {
	return &cli.BoolFlag{Name: "export", Usage: "print manifests for kubectl apply, without what the cluster assigned", Destination: &form.Export}
}

func (o *getOptions) Complete(args arguments) (err error) {
	o.printing.ShowNamespace = o.objects.request.AllNamespaces
	o.objects.toApply = o.printing.Form.Export
	if o.printing.Format == "" && o.printing.Form.Export {
		o.printing.Format = "yaml"
	}
	if o.printer, err = newObjectPrinter(o.printing); err != nil {
		return err
	}
	return o.objects.complete(args)
}

func newObjectPrinter(options output.Options) (*output.Printer, error) {
	options.Escape = terminal.Escape
	printer, err := output.NewPrinter(options)
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	return printer, nil
}

func (o *getOptions) Run(ctx context.Context, env *environment) error {
	reader, queries, err := o.objects.open(ctx, env)
	if err != nil {
		return err
	}
	result, err := o.printer.Print(ctx, env.out.Verbatim(), reader, queries)
	if errors.Is(err, output.ErrBadFormat) {
		return exit.Usagef("%w", err)
	} else if err != nil {
		return err
	}
	return o.objects.reportUnprinted(env.out, reader.Store, result, queries)
}
