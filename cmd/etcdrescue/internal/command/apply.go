package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// maxPlanBytes is several times the plan for a million keys.
const maxPlanBytes = 2 << 30

type applyOptions struct {
	change   changeOptions
	path     string
	approval recover.Approval
}

func applyCommand(g *globalOptions) *cli.Command {
	o := &applyOptions{}
	return &cli.Command{
		Name: "apply", Category: cmdline.GroupChange, Usage: "carry out a plan that --plan-out saved, and nothing beyond it", ArgsUsage: "FILE",
		Description: "It plans again, shows the new plan, and exits with 4 if that goes beyond the saved one. The values of\n" +
			"--accept and --fenced come from the file.\n\nExamples:\n" +
			"  etcdrescue apply payments.plan --dry-run\n" +
			"  etcdrescue apply payments.plan --digest \"$DIGEST\" --approved-by \"$REVIEWER\" --reason 'its operator is gone'",
		Flags: o.change.flags(
			&cli.StringFlag{
				Name: "digest", Usage: "refuse a plan that does not have the digest `D`",
				Destination: &o.approval.Digest, Action: notEmpty("value", "--digest"),
			},
			&cli.StringFlag{
				Name: "approved-by", Usage: "who approved the plan, as a `NAME` for the audit log",
				Destination: &o.approval.By, Action: notEmpty("value", "--approved-by"),
			},
			showSecretsFlag(&o.change.rescuer.ShowSecrets), nodeReportFlag(&o.change.nodeReports), o.change.settleFlag()),
		Action: g.changeAction(o),
	}
}

func (o *applyOptions) Complete(args arguments) (err error) {
	o.change.complete(args)
	o.path, err = args.one()
	return err
}

func (o *applyOptions) Run(ctx context.Context, env *environment) error {
	saved, err := readSavedPlan(o.path)
	if errors.Is(err, plan.ErrAltered) {
		return o.change.refuse(env, err)
	} else if err != nil {
		return err
	}
	o.approval.Plan = saved
	o.change.rescuer.Approval = &o.approval
	return o.change.run(ctx, env, saved.Request)
}

func readSavedPlan(path string) (*plan.Saved, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxPlanBytes))
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	saved, err := plan.Decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return saved, nil
}
