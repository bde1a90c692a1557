package main

import (
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Category: groupChange, Usage: "bring chosen objects back from a snapshot or from etcd's history", ArgsUsage: "TARGET... | TYPE --all",
		Description: "A namespace or CRD comes with its content, and every object with the namespace, CRD and volume that\n" +
			"it needs. UIDs are kept and deletion states cleared.\n\nExamples:\n" +
			"  etcdrescue restore ns/shop --from last-night.db --dry-run\n" +
			"  etcdrescue restore cm/front -n edge --revision 8121 --reason 'torn value'\n" +
			"  etcdrescue restore secrets -l app=web -n shop --from last-night.db --reason 'deleted by mistake'",
		Flags: guardedFlags(selectionFlags(
			&cli.StringFlag{Name: "from", Usage: "the snapshot `FILE` to take them from"},
			&cli.Int64Flag{Name: "revision", Usage: "take them from revision `N` of --from, or else of live etcd", DefaultText: "the snapshot's newest"},
			&cli.BoolFlag{Name: "include-generated", Usage: "also restore what controllers make again: Events, owned pods, endpoints and attachments"},
			overwriteFlag(),
		)...),
		Action: changeAction(runRestore),
	}
}

func runRestore(s *session) error {
	request := plan.Restore{Generated: s.Bool("include-generated")}
	var err error
	if request.Targets, request.Selection, err = s.targetsOrSelection(); err != nil {
		return err
	}
	revision := s.Int64("revision")
	switch {
	case !s.IsSet("from") && !s.IsSet("revision"):
		return withHint(usagef("restore needs --from FILE or --revision N"), "`etcdrescue history TARGET` lists the revisions that etcd still has")
	case s.IsSet("revision") && revision <= 0:
		return usagef("--revision must be 1 or more")
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	var past *registry.Store
	if s.IsSet("from") {
		past, request.File, err = s.openRestoreSource(s.String("from"), revision)
	} else {
		past, err = r.Store.At(s.ctx, revision)
	}
	if err != nil {
		return err
	}
	s.busy("reading the source")
	if request.From, err = plan.LoadPast(s.ctx, past); err != nil {
		return err
	}
	return s.conclude(r.Apply(s.ctx, request))
}

// openRestoreSource also gives the file's name for the audit log.
func (s *session) openRestoreSource(path string, revision int64) (*registry.Store, string, error) {
	opened, err := s.openVerified(path, s.cluster)
	if err != nil {
		return nil, "", err
	}
	if absolute, err := filepath.Abs(path); err == nil && path != "-" {
		path = absolute
	}
	store, err := opened.Store(s.ctx, revision)
	return store, path, err
}
