package main

import (
	"errors"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

func describeCommand() *cli.Command {
	return &cli.Command{
		Name: "describe", Category: groupLook, Usage: "describe objects with their events, as kubectl describe does",
		ArgsUsage: "TYPE [NAME...] | TYPE/NAME... | KEY...",
		Description: "These are kubectl's own describers, so the ages of events count from the wall clock.\n\nExamples:\n" +
			"  etcdrescue describe pod db-0 -n ledger --snapshot backup.db\n  etcdrescue describe nodes",
		Flags:  append(objectSelectionFlags(), showSecretsFlag(), outputFlag()),
		Action: action(runDescribe),
	}
}

type describedObject struct {
	Key  string `json:"key"`
	Text string `json:"text"`
}

func runDescribe(s *session) error {
	reader, queries, err := s.selectedObjects()
	if err != nil {
		return err
	}
	handler, err := kubeapi.NewHandler(s.ctx, reader, kubeapi.Options{HideSecrets: !s.Bool("show-secrets")})
	if err != nil {
		return err
	}
	var result output.Result
	described := []describedObject{}
	show := func(d kubeapi.Description) error {
		for _, warning := range d.Warnings {
			s.sayf("warning: %s", warning)
		}
		if o := d.Object; o.Err != nil {
			result.Skipped = append(result.Skipped, output.Problem{Key: o.Stored.Key, Err: o.Err, Locked: o.Locked()})
			return nil
		}
		if result.Printed++; s.wantsJSON() {
			described = append(described, describedObject{d.Object.Stored.Key, d.Text})
			return nil
		}
		if result.Printed > 1 {
			d.Text = "\n\n" + d.Text
		}
		_, err := io.WriteString(s.verbatim(), d.Text)
		return err
	}
	for _, q := range queries {
		err := handler.Describe(s.ctx, q, show)
		if missing, ok := errors.AsType[*served.NotFoundError](err); ok {
			result.Missing = append(result.Missing, missing)
		} else if err != nil {
			return err
		}
	}
	if s.wantsJSON() {
		if err := s.printJSON(map[string][]describedObject{"descriptions": described}); err != nil {
			return err
		}
	}
	return s.reportUnprinted(reader.Store, result, queries)
}
