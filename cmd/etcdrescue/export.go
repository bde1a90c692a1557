package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/export"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Category: groupKeep, Usage: "write objects as manifests for kubectl apply or a GitOps repository", ArgsUsage: "TARGET... | TYPE[,TYPE...]",
		Description: "A namespace or CRD comes with its content. What controllers make is left out unless it is named, and so\n" +
			"are Secrets. It never replaces a file.\n\nExamples:\n" +
			"  etcdrescue export ns/shop --out-dir shop --snapshot last-night.db\n" +
			"  etcdrescue export deploy,svc -n shop -l app=web --at 02:10 --out-dir web",
		Flags: momentFlags(
			&cli.StringFlag{Name: "out-dir", Usage: "write one file for each object under `DIR`; required"},
			&cli.BoolFlag{Name: "show-secrets", Usage: "export Secrets too, unencrypted"},
			namespaceFlag(), allNamespacesFlag(), selectorFlag(), outputFlag()),
		Action: action(runExport),
	}
}

func runExport(s *session) error {
	dir := s.String("out-dir")
	switch {
	case s.NArg() == 0:
		return s.wantArgs(1, 1)
	case dir == "":
		return usagef("export needs --out-dir DIR")
	}
	exported, index, err := s.makeExport()
	if err != nil {
		return err
	}
	s.busy("writing the files")
	if err := exported.Write(s.ctx, durable.OS{}, dir); errors.Is(err, fs.ErrExist) {
		return withHint(err, "give an --out-dir that does not hold these files")
	} else if err != nil {
		// An interrupt ends here too: its usual "nothing was changed" would be false, as some files may have been written.
		return &exitError{exitFailed, fmt.Errorf("writing to %s: %w", dir, err)}
	}
	if !s.wantsJSON() {
		s.printExport(index, exported, dir)
	} else if err := s.printJSON(exported); err != nil {
		return err
	}
	switch {
	case len(exported.Files) == 0:
		return errors.New("nothing was exported")
	case len(exported.Failed) > 0:
		return &exitError{exitFound, withHint(fmt.Errorf("%s could not be exported", amount.Count(len(exported.Failed), "object")),
			"give --encryption-config for one that is encrypted; `etcdrescue scan` says what to do about damage")}
	}
	return nil
}

func (s *session) makeExport() (*export.Export, *cluster.Index, error) {
	opened, err := s.openReader(source.Config{})
	if err != nil {
		return nil, nil, err
	}
	s.busy("reading objects")
	// An export must be of one revision, so a compaction meanwhile is an error.
	index, err := plan.LoadPast(s.ctx, opened.Store)
	if err != nil {
		return nil, nil, err
	}
	queries, err := opened.Queries(s.ctx, served.Request{
		Args: s.Args().Slice(), Namespace: s.String("namespace"), AllNamespaces: s.Bool("all-namespaces"), LabelSelector: s.String("selector"),
	})
	if errors.Is(err, served.ErrBadSelector) {
		return nil, nil, usagef("%w", err)
	} else if err != nil {
		return nil, nil, err
	}
	exported, err := export.Make(s.ctx, opened.Reader, index, queries, export.Options{Secrets: s.Bool("show-secrets")})
	return exported, index, err
}

func (s *session) printExport(index *cluster.Index, exported *export.Export, dir string) {
	describe := func(omissions []export.Omission) []string {
		skips := make([]plan.Skip, len(omissions))
		for i, omission := range omissions {
			skips[i] = plan.Skip(omission)
		}
		return cut(describeSkips(index, skips), shownRemarks)
	}
	var objects []*cluster.Object
	for _, file := range exported.Files {
		objects = append(objects, index.Get(file.Key))
	}
	if len(objects) > 0 {
		s.printProse("Wrote %s under %s, as of revision %d: %s.", amount.Count(len(objects), "file"), dir, exported.Revision, cluster.Tally(objects))
	}
	s.printList("Left out", describe(exported.Skipped))
	s.printListAs(toneDanger, "Could not be read", describe(exported.Failed))
	s.printList("Before you apply it", exported.Notes)
	if len(objects) > 0 {
		s.printf("")
		s.printf("To create them in a cluster:")
		s.printCommand("  ", shell.Join("kubectl", "apply", "-R", "-f", dir))
	}
}
