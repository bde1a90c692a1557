package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
)

func auditCommand(g *globalOptions) *cli.Command {
	list, show, verify := &auditListOptions{}, &auditShowOptions{}, &auditVerifyOptions{}
	return &cli.Command{
		Name: "audit", Category: cmdline.GroupKeep, Usage: "see what was done, by whom and why",
		Description: "Examples:\n  etcdrescue audit list\n  etcdrescue audit show last",
		Subcommands: []*cli.Command{
			{
				Name: "list", Usage: "list the operations, oldest first", Description: "Examples:\n  etcdrescue audit list -o json",
				Flags: []cli.Flag{outputFlag(&list.output)}, Action: g.action(list),
			},
			{
				Name: "show", Usage: "show every record of one operation", ArgsUsage: "ID|last", Description: "Examples:\n  etcdrescue audit show last",
				Flags: []cli.Flag{outputFlag(&show.output)}, Action: g.action(show),
			},
			{
				Name: "verify", Usage: "check the log's hash chain, and every backup against it",
				Description: "The exit code is 3 if anything was edited, cut or reordered. Whoever can write the state folder can\n" +
					"also rewrite the whole chain: only an audit head that you kept elsewhere, given as --head, proves that nobody has.\n\n" +
					"Examples:\n  etcdrescue audit verify\n  etcdrescue audit verify --head \"$(cat head-from-the-ticket)\"",
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "head", Usage: "the log must hold the record with this `HASH`", Destination: &verify.head, Action: notEmpty("hash", "--head")},
					outputFlag(&verify.output),
				},
				Action: g.action(verify),
			},
		},
	}
}

// openAuditLog reads the log, and warns if it is damaged.
func openAuditLog(env *environment) (backup.State, *audit.Log, error) {
	state, err := env.global.state()
	if err != nil {
		return state, nil, err
	}
	log, err := audit.Read(state.Dir)
	if err == nil && len(log.Damage) > 0 {
		env.out.Warn("the audit log is damaged, so this may be incomplete; see `etcdrescue audit verify`: " + log.Damage[0])
	}
	return state, log, err
}

type auditListOptions struct {
	noArguments
	output format
}

func (o *auditListOptions) Run(_ context.Context, env *environment) error {
	state, log, err := openAuditLog(env)
	if err != nil {
		return err
	}
	if o.output == formatJSON {
		view.OperationsJSON(env.out, log.Operations())
	} else {
		view.Operations(env.out, log.Operations(), state.Dir)
	}
	return nil
}

type auditShowOptions struct {
	id     string
	output format
}

func (o *auditShowOptions) Complete(args arguments) (err error) {
	o.id, err = args.one()
	return err
}

func (o *auditShowOptions) Run(_ context.Context, env *environment) error {
	state, log, err := openAuditLog(env)
	if err != nil {
		return err
	}
	operation, err := log.Find(o.id)
	if err != nil {
		return exit.WithHint(err, "`etcdrescue audit list` shows them")
	}
	if o.output == formatJSON {
		view.OperationJSON(env.out, operation)
	} else {
		view.Operation(env.out, operation, state.OperationDir(operation.ID), env.global.invocation())
	}
	return nil
}

type auditVerifyOptions struct {
	noArguments
	head   string
	output format
}

func (o *auditVerifyOptions) Run(_ context.Context, env *environment) error {
	state, err := env.global.state()
	if err != nil {
		return err
	}
	env.out.Busy("verifying " + state.Dir)
	verification, err := state.Verify(o.head)
	if err != nil {
		return err
	}
	o.output.print(env.out, verification, func() { view.AuditVerification(env.out, state.Dir, verification) })
	return foundIf(len(verification.Problems) > 0)
}
