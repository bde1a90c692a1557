package command

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type restoreOptions struct {
	requestOptions
	selection selectionOptions
	moment    momentOptions
}

func restoreCommand(g *globalOptions) *cli.Command {
	o := &restoreOptions{}
	return &cli.Command{
		Name: "restore", Category: cmdline.GroupChange, Usage: "bring chosen objects back from a snapshot or from a moment of the past", ArgsUsage: "TARGET... | TYPE --all | all",
		Description: "A namespace or CRD comes with its content, and every object with the namespace, CRD and volume that\n" +
			"it needs. UIDs are kept and deletion states cleared. `undelete` finds the right moment by itself.\n" +
			"--field brings back part of an object, and --to-namespace makes a copy to look at beside the original.\n\nExamples:\n" +
			"  etcdrescue restore ns/shop --from last-night.db --dry-run\n" +
			"  etcdrescue restore cm/front -n edge --revision 8121 --reason 'unreadable value'\n" +
			"  etcdrescue restore deploy/web -n shop --at 02:10 --overwrite --reason 'a bad edit'\n" +
			"  etcdrescue restore cm/settings -n shop --at 02:10 --field data.timeout --reason 'a bad edit'\n" +
			"  etcdrescue restore ns/shop --from last-night.db --to-namespace shop-then --reason 'to compare'\n" +
			"  etcdrescue restore secrets -l app=web -n shop --from last-night.db --reason 'deleted by mistake'",
		Flags: o.change.guardedFlags(o.selection.flags(
			&cli.StringSliceFlag{
				Name: "from", Action: o.moment.from.set,
				Usage: "take them from the snapshot at `PATH`; with --at or --revision, repeat it for each backup or data folder",
			},
			&cli.Int64Flag{Name: "revision", Usage: "take them from revision `N`", DefaultText: "the snapshot's newest", Action: o.setRevision},
			&cli.StringFlag{Name: "at", Usage: "take them from `TIME`: " + timeExamples, Action: o.moment.setAt},
			&cli.BoolFlag{
				Name: "include-generated", Destination: &o.spec.Generated,
				Usage: "also restore what controllers make again: Events, owned pods, endpoints and attachments",
			},
			&cli.StringSliceFlag{Name: "field", Usage: "restore only the field at `PATH`, as diff prints it; repeat it for each", Action: o.setFields},
			&cli.StringFlag{
				Name: "to-namespace", Action: o.setToNamespace,
				Usage: "put copies in the new namespace `NAME`, scaled to zero and with no volume, address or traffic",
			},
			o.dropOwnersFlag(), o.change.overwriteFlag(),
		)...),
		Action: g.changeAction(o),
	}
}

func (o *restoreOptions) setRevision(c *cli.Context, revision int64) error {
	if revision <= 0 {
		return exit.Usagef("--revision must be 1 or more")
	}
	o.spec.Revision = revision
	return o.moment.setRevision(c, revision)
}

// setFields refuses an empty path, as from an unset shell variable, which must never fall back to restoring whole objects.
func (o *restoreOptions) setFields(_ *cli.Context, paths []string) error {
	if len(paths) == 0 {
		return exit.Usagef("the path after --field is empty")
	}
	for _, path := range paths {
		if err := plan.CheckField(path); err != nil {
			return exit.WithHint(exit.Usagef("--field: %w", err), `give a path as diff prints it, in single quotes: 'data["app.yaml"]', 'spec.containers[name=app].image'`)
		}
	}
	o.spec.Fields = paths
	return nil
}

// setToNamespace refuses an empty name too, which must never fall back to restoring in place.
func (o *restoreOptions) setToNamespace(_ *cli.Context, name string) error {
	o.spec.ToNamespace = name
	return plan.CheckNamespace(name)
}

func (o *restoreOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindRestore, args)
	o.spec.From = o.moment.from.paths
	o.change.typedFrom = o.moment.from.typed
	o.spec.At = o.moment.at
	if slices.Equal(args.words, []string{plan.AllTypes}) && !o.selection.selection.Narrowed() {
		o.selection.all = true
	}
	if o.spec.Targets, o.spec.Selection, err = o.selection.complete(args); err != nil {
		return err
	}
	return cmp.Or(o.checkPart(), o.checkSource())
}

// checkPart refuses flags that do not go with --field or --to-namespace.
func (o *restoreOptions) checkPart() error {
	var part string
	switch {
	case len(o.spec.Fields) > 0 && o.spec.ToNamespace != "":
		return exit.Usagef("--to-namespace and --field cannot be combined")
	case len(o.spec.Fields) > 0 && o.spec.Selection != nil:
		return exit.Usagef("--field needs named objects")
	case len(o.spec.Fields) > 0:
		part = "--field"
	case o.spec.ToNamespace != "":
		part = "--to-namespace"
	default:
		return nil
	}
	if o.spec.Generated {
		return exit.Usagef("%s and --include-generated cannot be combined", part)
	}
	if o.spec.DropOwners {
		return exit.Usagef("%s and --drop-owners cannot be combined", part)
	}
	return nil
}

func (o *restoreOptions) checkSource() error {
	const hint = "`etcdrescue undelete TARGET` finds the last copy by itself"
	switch {
	case o.moment.given() || len(o.spec.From) == 1:
		return nil
	case len(o.spec.From) == 0:
		return exit.WithHint(exit.Usagef("restore needs --from FILE, --revision N or --at TIME"), hint)
	}
	return exit.WithHint(exit.Usagef("with several --from, restore needs --revision N or --at TIME"), hint)
}
