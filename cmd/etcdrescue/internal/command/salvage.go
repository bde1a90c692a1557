package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type salvageOptions struct {
	damaged, path string
	from          []string
	// unproved is set by --accept other-cluster.
	unproved bool
	output   format

	recipients seal.Recipients
}

func salvageCommand(g *globalOptions) *cli.Command {
	o := &salvageOptions{}
	return &cli.Command{
		Name: "salvage", Usage: "recover a damaged database, or a member's data folder, into a new snapshot", ArgsUsage: "FILE|DATA-FOLDER|ARCHIVE NEW",
		Description: "For a data folder it says which part is broken, and writes the newest state that the database, the WAL\n" +
			"and --from give together. Given other members' folders, it says which is furthest ahead. From kine's state.db it makes\n" +
			"a new state.db, and from an archive its newest state. Nothing that is read is modified, and NEW must not exist.\n" +
			"The exit code is 3 if damage was found or NEW is not exact; NEW is written all the same.\n\nExamples:\n" +
			"  etcdrescue snapshot salvage backup.db salvaged.db\n  etcdrescue snapshot salvage /var/lib/etcd salvaged.db --from /var/backups/etcd",
		Flags: []cli.Flag{
			&cli.StringSliceFlag{
				Name: "from", Action: into(&o.from),
				Usage: "also use `PATH`: an archive, a backup, a folder of them, a WAL folder, or another member's data folder; repeat it for each",
			},
			&cli.StringFlag{
				Name: "accept", Action: o.setAccept,
				Usage: "with `other-cluster`, also use a backup that nothing proves to be from this member's history",
			},
			outputFlag(&o.output),
		},
		Action: g.action(o),
	}
}

func (o *salvageOptions) setAccept(_ *cli.Context, guard string) error {
	if plan.Guard(guard) != plan.OtherCluster {
		return exit.Usagef("salvage has one guard to accept, %s, and not %q", plan.OtherCluster, guard)
	}
	o.unproved = true
	return nil
}

func (o *salvageOptions) Complete(args arguments) error {
	if err := args.want(2, 2); err != nil {
		return err
	}
	o.damaged, o.path = args.words[0], args.words[1]
	for _, path := range o.from {
		if err := checkPath(path); err != nil {
			return err
		}
	}
	if o.path == "-" || o.path == "" || strings.Contains(o.path, "://") {
		return exit.Usagef("NEW must be a file's path, not %q", o.path)
	}
	return checkPath(o.damaged)
}

func (o *salvageOptions) Run(ctx context.Context, env *environment) error {
	options, err := env.global.unpackOptions()
	if err != nil {
		return err
	}
	if o.recipients, err = env.global.recipients(); err != nil {
		return err
	}
	if dir, found := past.MemberFolder(o.damaged); found {
		return o.salvageFolder(ctx, env, inspect.SalvageMember, dir, options)
	}
	if o.unproved {
		return exit.Usagef("--accept goes with a member's data folder, and %q is not one", o.damaged)
	}
	if len(o.from) > 0 {
		return exit.Usagef("--from goes with a member's data folder, and %q is not one", o.damaged)
	}
	if _, isArchive, err := archive.Find(ctx, options.Access, o.damaged); err != nil {
		return err
	} else if isArchive {
		return o.salvageFolder(ctx, env, inspect.SalvageArchive, o.damaged, options)
	}
	return o.salvageFile(ctx, env, options)
}

func (o *salvageOptions) salvageFile(ctx context.Context, env *environment, options unpack.Options) error {
	options.Damaged = true
	env.out.Busy("reading " + o.damaged)
	database, err := unpack.Find(ctx, o.damaged, options)
	if err != nil {
		return err
	}
	env.closeLater(database)
	if database.Kine || kine.HasLostItsHeader(ctx, database.Path) {
		return o.salvageKine(ctx, env, database)
	}
	if database.Damage != nil {
		env.out.Warn(fmt.Sprintf("%s: %v; using what came before that", database.Name, database.Damage))
	}
	env.out.Busy("salvaging " + o.damaged)
	report, err := inspect.Salvage(ctx, durable.OS{}, database.Path, o.path, o.recipients...)
	if err != nil {
		return fmt.Errorf("salvaging %s: %w", o.damaged, err)
	}
	salvaged := struct {
		Path string `json:"path"`
		etcdstore.SalvageReport
	}{o.path, report}
	o.output.print(env.out, salvaged, func() { view.Salvage(env.out, o.path, report) })
	return foundIf(len(report.Damage)+len(report.Doubtful) > 0)
}

func (o *salvageOptions) salvageKine(ctx context.Context, env *environment, database *unpack.Database) error {
	if len(o.recipients) > 0 {
		return exit.Usagef("a new state.db cannot be sealed, as SQLite builds it in the clear under a name: leave out --recipient, and unset ETCDRESCUE_RECIPIENT")
	}
	env.out.Busy("salvaging " + o.damaged)
	report, err := inspect.SalvageKine(ctx, durable.OS{}, database.Path, o.path)
	if err != nil {
		return fmt.Errorf("salvaging %s: %w", o.damaged, err)
	}
	salvaged := struct {
		Path string `json:"path"`
		inspect.KineSalvage
	}{o.path, report}
	o.output.print(env.out, salvaged, func() { view.KineSalvage(env.out, o.path, kineFileAt(o.damaged), report) })
	return foundIf(!report.Sound())
}

// kineFileAt is the file that a kine would open, if path is that or its folder, and "" for an archive or a pipe.
func kineFileAt(path string) string {
	for _, place := range []string{"", "state.db", "db/state.db", "server/db/state.db"} {
		file := filepath.Join(path, place)
		if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() && filepath.Ext(file) == ".db" {
			return file
		}
	}
	return ""
}

// folderSalvager reads a member's folder, or an archive's.
type folderSalvager func(context.Context, durable.FS, inspect.SalvageRequest) (inspect.MemberSalvage, error)

func (o *salvageOptions) salvageFolder(ctx context.Context, env *environment, salvage folderSalvager, dir string, options unpack.Options) error {
	env.out.Busy("salvaging " + dir)
	request := inspect.SalvageRequest{Folder: dir, Path: o.path, From: o.from, Unpack: options, Unproved: o.unproved, Recipients: o.recipients}
	report, err := salvage(ctx, durable.OS{}, request)
	if o.output != formatJSON {
		if report.Fragment && err == nil {
			view.Fragment(env.out, o.path)
		}
		view.MemberFolders(env.out, report)
	}
	if err != nil {
		return fmt.Errorf("salvaging %s: %w", dir, err)
	}
	damage := []string{}
	if len(report.Members) > 0 {
		damage = view.MemberDamage(report.Members[0])
	}
	salvaged := struct {
		Path string `json:"path"`
		inspect.MemberSalvage
		// Damage is as in the report of a database file.
		Damage []string `json:"damage"`
	}{o.path, report, damage}
	o.output.print(env.out, salvaged, func() { view.MemberSalvage(env.out, o.path, report) })
	return foundIf(len(damage) > 0 || !report.Exact)
}
