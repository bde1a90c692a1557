package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Category: groupChange, Usage: "bring chosen objects back from a snapshot or from a moment of the past", ArgsUsage: "TARGET... | TYPE --all | all",
		Description: "A namespace or CRD comes with its content, and every object with the namespace, CRD and volume that\n" +
			"it needs. UIDs are kept and deletion states cleared. `undelete` finds the right moment by itself.\n" +
			"--field brings back part of an object, and --to-namespace makes a copy to look at beside the original.\n\nExamples:\n" +
			"  etcdrescue restore ns/shop --from last-night.db --dry-run\n" +
			"  etcdrescue restore cm/front -n edge --revision 8121 --reason 'unreadable value'\n" +
			"  etcdrescue restore deploy/web -n shop --at 02:10 --overwrite --reason 'a bad edit'\n" +
			"  etcdrescue restore cm/settings -n shop --at 02:10 --field data.timeout --reason 'a bad edit'\n" +
			"  etcdrescue restore ns/shop --from last-night.db --to-namespace shop-then --reason 'to compare'\n" +
			"  etcdrescue restore secrets -l app=web -n shop --from last-night.db --reason 'deleted by mistake'",
		Flags: guardedFlags(selectionFlags(
			&cli.StringSliceFlag{Name: "from", Usage: "take them from the snapshot at `PATH`; with --at or --revision, repeat it for each backup or data folder"},
			&cli.Int64Flag{Name: "revision", Usage: "take them from revision `N`", DefaultText: "the snapshot's newest"},
			&cli.StringFlag{Name: "at", Usage: "take them from `TIME`: 02:13, '2026-12-25 02:13', RFC 3339, or 40m ago as 40m"},
			&cli.BoolFlag{Name: "include-generated", Usage: "also restore what controllers make again: Events, owned pods, endpoints and attachments"},
			&cli.StringSliceFlag{Name: "field", Usage: "restore only the field at `PATH`, as diff prints it; repeat it for each"},
			&cli.StringFlag{Name: "to-namespace", Usage: "put copies in the new namespace `NAME`, scaled to zero and with no volume, address or traffic"},
			dropOwnersFlag(), overwriteFlag(),
		)...),
		Action: changeAction(runRestore),
	}
}

func dropOwnersFlag() cli.Flag {
	return &cli.BoolFlag{Name: "drop-owners", Usage: "bring back an object whose owners are all gone, without its references to them"}
}

// restoreRequest reads what is to be restored, without its source.
// An empty --field or --to-namespace, as from an unset shell variable, must never fall back to restoring whole objects in place.
func (s *session) restoreRequest() (request plan.Restore, err error) {
	request = plan.Restore{
		Generated: s.Bool("include-generated"), DropOwners: s.Bool("drop-owners"), Fields: s.StringSlice("field"), ToNamespace: s.String("to-namespace"),
	}
	if s.NArg() == 1 && s.Args().First() == plan.AllTypes && !s.IsSet("selector") {
		if err := s.Set("all", "true"); err != nil {
			return request, err
		}
	}
	if request.Targets, request.Selection, err = s.targetsOrSelection(); err != nil {
		return request, err
	}
	for _, path := range request.Fields {
		if err := plan.CheckField(path); err != nil {
			return request, withHint(usagef("--field: %w", err), `give a path as diff prints it, in single quotes: 'data["app.yaml"]', 'spec.containers[name=app].image'`)
		}
	}
	for _, narrow := range []string{"field", "to-namespace"} {
		for _, other := range []string{"field", "include-generated", "drop-owners"} {
			if narrow != other && s.IsSet(narrow) && s.IsSet(other) {
				return request, usagef("--%s and --%s cannot be combined", narrow, other)
			}
		}
	}
	switch {
	case s.IsSet("field") && len(request.Fields) == 0:
		return request, usagef("the path after --field is empty")
	case s.IsSet("field") && request.Selection != nil:
		return request, usagef("--field needs named objects")
	case s.IsSet("to-namespace"):
		return request, plan.CheckNamespace(request.ToNamespace)
	}
	return request, nil
}

func runRestore(s *session) error {
	request, err := s.restoreRequest()
	if err != nil {
		return err
	}
	paths, err := s.pastPaths()
	hasMoment := s.IsSet("revision") || s.IsSet("at")
	switch {
	case err != nil:
		return err
	case len(paths) == 0 && !hasMoment:
		return withHint(usagef("restore needs --from FILE, --revision N or --at TIME"), "`etcdrescue undelete TARGET` finds the last copy by itself")
	case len(paths) > 1 && !hasMoment:
		return withHint(usagef("with several --from, restore needs --revision N or --at TIME"), "`etcdrescue undelete TARGET` finds the last copy by itself")
	case s.IsSet("revision") && s.Int64("revision") <= 0:
		return usagef("--revision must be 1 or more")
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	file, err := s.openRestoreFile(paths, r.Store)
	if err != nil {
		return err
	}
	if request.From, err = s.loadRestoreSource(cmp.Or(file, s.cluster), request.Targets); err != nil {
		return err
	}
	if file == nil {
		request.Paths = paths
	} else {
		request.File = paths[0]
	}
	return s.conclude(r.Apply(s.ctx, request))
}

// openRestoreFile opens a lone --from as a source by itself, which may be another cluster's.
// It gives nil if what was asked for must be looked for in this cluster's whole past.
func (s *session) openRestoreFile(paths []string, now *registry.Store) (*source.Source, error) {
	if len(paths) != 1 || s.IsSet("at") {
		return nil, nil
	}
	revision, folder := s.Int64("revision"), isFolder(paths[0])
	file, err := s.openVerified(s.StringSlice("from")[0], s.cluster)
	// A running member's folder, or one of several backups, is not one database.
	if revision > 0 && folder && (errors.Is(err, etcdstore.ErrInUse) || errors.Is(err, unpack.ErrSeveral) || errors.Is(err, etcdstore.ErrNotSnapshot)) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	_, err = file.Data.View(s.ctx, revision)
	beyond := errors.Is(err, etcdstore.ErrFutureRevision) || (errors.Is(err, etcdstore.ErrCompacted) && (folder || s.cluster.Node != nil))
	if !beyond || paths[0] == "-" {
		return file, nil
	}
	// The WAL may have the revision, if the file is this cluster's.
	newest, err := file.Store(s.ctx, 0)
	if err != nil || s.identityOf(newest) == s.identityOf(now) {
		return nil, err
	}
	return file, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (s *session) loadRestoreSource(from *source.Source, targets []registry.Target) (*cluster.Index, error) {
	revision, err := s.askedRevision(from)
	if err != nil {
		return nil, err
	}
	store, err := from.Store(s.ctx, revision)
	if errors.Is(err, past.ErrGap) {
		return nil, withHint(err, "restore needs the whole cluster as it was; `etcdrescue undelete` makes do with what is on record")
	} else if err != nil {
		return nil, err
	}
	s.busy("reading the source")
	index, err := plan.LoadPast(s.ctx, store)
	if err != nil {
		return nil, err
	}
	return index, s.checkNotTooLate(from, index, targets)
}

// checkNotTooLate gives the command that would work, if the source is from after a target's deletion began.
func (s *session) checkNotTooLate(from *source.Source, index *cluster.Index, targets []registry.Target) error {
	doubtful := slices.ContainsFunc(targets, func(target registry.Target) bool {
		key, err := target.Resolve(index.Store.Layout, index.Catalog)
		return err != nil || index.Get(key) == nil || index.Get(key).Deletion != nil
	})
	if !doubtful {
		return nil
	}
	err := from.ReadPast(s.ctx, func(newest *registry.Store, record *past.Past) error {
		keys, err := s.resolvePast(index.Store, record, targets)
		if err != nil {
			return err
		}
		// A snapshot at its newest revision is always allowed as a source, even of a namespace that was already terminating in it.
		// The plan then says what the snapshot lacks.
		return plan.CheckNotTooLate(s.ctx, index, record, keys, from == s.cluster || index.Store.Revision() != newest.Revision())
	})
	late, ok := errors.AsType[*plan.TooLateError](err)
	if !ok {
		// This check only gives advice, so its own errors are dropped. The plan reports a target that is missing.
		return s.ctx.Err()
	}
	words := slices.Concat([]string{"restore"}, index.Words(late.Key), s.fromWords())
	for _, path := range s.StringSlice("field") {
		words = append(words, shell.Flag("--field", path)...)
	}
	if s.IsSet("to-namespace") {
		words = append(words, "--to-namespace", s.String("to-namespace"))
	}
	return withCommand(late, "", s.lookInvocation()+" "+shell.Join(append(words, "--revision", strconv.FormatInt(late.Before, 10), "--dry-run")...))
}
