package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
)

var decodeLimit = inputLimit{256 << 20, "decode fewer keys at a time, or use `etcdrescue get`, which reads etcd or a snapshot of any size"}

type decodeOptions struct {
	input    inputOptions
	etcdKey  string
	printing output.Options
	printer  *output.Printer
}

func decodeCommand(g *globalOptions) *cli.Command {
	o := &decodeOptions{}
	return &cli.Command{
		Name: "decode", Category: cmdline.GroupLook, Usage: "print a stored value as YAML or JSON", ArgsUsage: "[FILE]",
		Description: "It reads a file or standard input: a raw value, or what etcdctl get prints, plain or with -w json.\n\nExamples:\n" +
			"  etcdctl get /registry/pods/shop/web | etcdrescue decode\n" +
			"  etcdctl get --prefix /registry/pods/shop/ -w json | etcdrescue decode -o json",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "output", Aliases: []string{"o"}, Value: "yaml", Destination: &o.printing.Format,
				Usage: "`FORMAT`: yaml, json, jsonpath=, custom-columns= or go-template=",
			},
			managedFieldsFlag(&o.printing.Form), exportFlag(&o.printing.Form),
			&cli.StringFlag{Name: "etcd-key", Usage: "the `KEY` of a raw value, which decryption needs", Destination: &o.etcdKey},
		},
		Action: g.lookAction(o),
	}
}

func (o *decodeOptions) Complete(args arguments) (err error) {
	switch o.printing.Format {
	case "", "table", "wide", "name", "raw":
		return exit.Usagef("decode prints yaml, json or a template, not %q", o.printing.Format)
	}
	if o.printer, err = newObjectPrinter(o.printing); err != nil {
		return err
	}
	return o.input.complete(args)
}

func (o *decodeOptions) Run(ctx context.Context, env *environment) error {
	input, err := o.input.read(decodeLimit)
	if err != nil {
		return err
	}
	store, err := env.emptyStore(ctx)
	if err != nil {
		return err
	}
	objects, err := inspect.Decode(ctx, store, input, o.etcdKey)
	if err != nil {
		return err
	}
	skipped, err := o.printer.PrintObjects(env.out.Verbatim(), objects)
	var failures []error
	for _, problem := range skipped {
		verdict := "cannot be read"
		if problem.Locked {
			verdict = "is opaque"
		}
		failures = append(failures, fmt.Errorf("%s %s: %w", cmp.Or(problem.Key, "the value"), verdict, problem.Err))
	}
	failure := errors.Join(failures...)
	switch {
	case err != nil || len(skipped) == 0:
	case len(skipped) < len(objects):
		return exit.With(exit.Found, failure)
	case skipped[0].Locked:
		return exit.WithHint(failure, "decrypting needs --encryption-config FILE and, for a raw value, --etcd-key KEY")
	case errors.Is(skipped[0].Err, registry.ErrUnknownEncoding):
		return exit.WithHint(failure, "decode takes stored bytes; a manifest goes to `etcdrescue encode`, and a snapshot to `etcdrescue get --snapshot FILE`")
	}
	return errors.Join(failure, err)
}
