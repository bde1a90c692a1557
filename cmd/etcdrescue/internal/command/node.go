package command

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/recover/node/survey"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

type nodeOptions struct {
	survey survey.Options
	output format
}

func nodeCommand(g *globalOptions) *cli.Command {
	o := &nodeOptions{}
	return &cli.Command{
		Name: "node", Category: cmdline.GroupLook, Usage: "run on a node: show its containers, pod folders and mounts, and what holds those of stopped pods",
		Description: "It needs root and no etcd, and changes nothing. The exit code is 3 if something is plainly wrong.\n" +
			"-o json prints a node report, which scan, explain and the guards compare with etcd.\n\nExamples:\n" +
			"  etcdrescue node\n  etcdrescue node --host-root /host -o json",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "node-name", Usage: "the Node's `NAME`, if it is not the host's", Destination: &o.survey.NodeName},
			&cli.StringFlag{Name: "kubelet-dir", Usage: "the kubelet's `FOLDER`, if it is not found", Destination: &o.survey.KubeletFolder},
			&cli.StringFlag{Name: "runtime-endpoint", Usage: "the container runtime's `SOCKET`, if it is not found", Destination: &o.survey.RuntimeSocket},
			&cli.DurationFlag{
				Name: "runtime-timeout", Value: survey.DefaultTimeout, Usage: "how long the runtime may take to answer",
				Destination: &o.survey.Timeout, Action: notNegative("runtime-timeout"),
			},
			outputFlag(&o.output),
		},
		Action: g.lookAction(o),
	}
}

func (o *nodeOptions) Complete(args arguments) error {
	if len(args.words) == 0 {
		return nil
	}
	name := args.words[0]
	return exit.WithHint(exit.Usagef("node takes no argument: it looks at the machine on which it runs"),
		"run `ssh %s etcdrescue node`, or see what etcd has with `etcdrescue explain %s`", shell.Quote(name), shell.Quote("node/"+name))
}

func (o *nodeOptions) Run(ctx context.Context, env *environment) error {
	o.survey.HostRoot = env.global.hostRoot
	report, err := survey.Take(ctx, o.survey)
	if errors.Is(err, survey.ErrNoNode) {
		return exit.WithHint(err, "run it on the node itself, or give the node's root folder with --host-root")
	} else if err != nil {
		return err
	}
	o.output.print(env.out, report, func() { view.Node(env.out, report) })
	return foundIf(len(report.Problems()) > 0)
}
