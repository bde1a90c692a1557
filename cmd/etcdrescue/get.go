package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

func getCommand() *cli.Command {
	return &cli.Command{
		Name: "get", Category: groupLook, Usage: "list or print objects, as kubectl get does",
		ArgsUsage: "TYPE[,TYPE...] [NAME...] | TYPE/NAME... | KEY...",
		Description: "A value that cannot be read is reported, and the rest are printed. Ages in a snapshot count from its\n" +
			"last heartbeat.\n\nExamples:\n" +
			"  etcdrescue get pods -A -o wide --snapshot backup.db\n" +
			"  etcdrescue get configmaps -n shop --deleted\n" +
			"  etcdrescue get deploy/web -n shop --at 02:13 --export | kubectl apply -f -",
		Flags: append(objectSelectionFlags(),
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "`FORMAT`: wide, name, yaml, json, raw, jsonpath=, custom-columns= or go-template="},
			&cli.StringFlag{Name: "sort-by", Usage: "sort by the field at `JSONPATH`"},
			&cli.BoolFlag{Name: "no-headers", Usage: "leave out a table's header"},
			&cli.BoolFlag{Name: "show-labels", Usage: "add a column of labels"},
			&cli.BoolFlag{Name: "show-managed-fields", Usage: "keep metadata.managedFields"},
			&cli.BoolFlag{Name: "deleted", Usage: "show the last state of what was deleted and is still on record"},
			&cli.BoolFlag{Name: "export", Usage: "print manifests for kubectl apply, without what the cluster assigned"},
		),
		Action: action(runGet),
	}
}

func runGet(s *session) error {
	printer, err := s.objectPrinter()
	if err != nil {
		return err
	}
	reader, queries, err := s.selectedObjects()
	if err != nil {
		return err
	}
	result, err := printer.Print(s.ctx, s.verbatim(), reader, queries)
	if errors.Is(err, output.ErrBadFormat) {
		return usagef("%w", err)
	} else if err != nil {
		return err
	}
	return s.reportUnprinted(reader.Store, result, queries)
}

func (s *session) objectPrinter() (*output.Printer, error) {
	options := output.Options{
		Format: s.String("output"), SortBy: s.String("sort-by"),
		Form:      served.Form{ManagedFields: s.Bool("show-managed-fields"), Export: s.Bool("export")},
		NoHeaders: s.Bool("no-headers"), ShowLabels: s.Bool("show-labels"), ShowNamespace: s.Bool("all-namespaces"),
		Escape: escape,
	}
	if options.Format == "" && options.Form.Export {
		options.Format = "yaml"
	}
	printer, err := output.NewPrinter(options)
	if err != nil {
		return nil, usagef("%w", err)
	}
	return printer, nil
}
