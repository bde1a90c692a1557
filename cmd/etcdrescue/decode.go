package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

var decodeLimit = inputLimit{256 << 20, "decode fewer keys at a time, or use `etcdrescue get`, which reads etcd or a snapshot of any size"}

func decodeCommand() *cli.Command {
	return &cli.Command{
		Name: "decode", Category: groupLook, Usage: "print a stored value as YAML or JSON", ArgsUsage: "[FILE]",
		Description: "It reads a file or standard input: a raw value, or what etcdctl get prints, plain or with -w json.\n\nExamples:\n" +
			"  etcdctl get /registry/pods/shop/web | etcdrescue decode\n" +
			"  etcdctl get --prefix /registry/pods/shop/ -w json | etcdrescue decode -o json",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Value: "yaml", Usage: "`FORMAT`: yaml, json, jsonpath=, custom-columns= or go-template="},
			&cli.BoolFlag{Name: "show-managed-fields", Usage: "keep metadata.managedFields"},
			&cli.BoolFlag{Name: "export", Usage: "print manifests for kubectl apply, without what the cluster assigned"},
			&cli.StringFlag{Name: "etcd-key", Usage: "the `KEY` of a raw value, which decryption needs"},
		},
		Action: action(runDecode),
	}
}

func runDecode(s *session) error {
	switch format := s.String("output"); format {
	case "", "table", "wide", "name", "raw":
		return usagef("decode prints yaml, json or a template, not %q", format)
	}
	printer, err := s.objectPrinter()
	if err != nil {
		return err
	}
	input, err := s.readInput(decodeLimit)
	if err != nil {
		return err
	}
	store, err := s.emptyStore()
	if err != nil {
		return err
	}
	objects, err := inspect.Decode(s.ctx, store, input, s.String("etcd-key"))
	if err != nil {
		return err
	}
	skipped, err := printer.PrintObjects(s.verbatim(), objects)
	var failures []error
	for _, problem := range skipped {
		verdict := "cannot be read"
		if problem.Locked {
			verdict = "is opaque"
		}
		failures = append(failures, fmt.Errorf("%s %s: %w", cmp.Or(problem.Key, "the value"), verdict, problem.Err))
	}
	switch {
	case err != nil || len(skipped) == 0:
	case len(skipped) < len(objects):
		return &exitError{exitFound, errors.Join(failures...)}
	case skipped[0].Locked:
		return withHint(errors.Join(failures...), "decrypting needs --encryption-config FILE and, for a raw value, --etcd-key KEY")
	case errors.Is(skipped[0].Err, registry.ErrUnknownEncoding):
		return withHint(errors.Join(failures...), "decode takes stored bytes; a manifest goes to `etcdrescue encode`, and a snapshot to `etcdrescue get --snapshot FILE`")
	}
	return errors.Join(append(failures, err)...)
}
