package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/remote"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/internal/recover/node/survey"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

type nodeOptions struct {
	// name is the Node to look at through a kubeconfig.
	name   string
	survey survey.Options
	output format
}

func nodeCommand(g *globalOptions) *cli.Command {
	o := &nodeOptions{}
	return &cli.Command{
		Name: "node", Category: cmdline.GroupLook, Usage: "run on a node: show its containers, pod folders and mounts, and what holds those of stopped pods",
		ArgsUsage: "[NAME]",
		Description: "It needs root and no etcd, and changes nothing. The exit code is 3 if something is plainly wrong.\n" +
			"-o json prints a node report, which scan, explain and the guards compare with etcd.\n" +
			"Through a kubeconfig, it runs as a pod on the node NAME, from --node-image.\n\nExamples:\n" +
			"  etcdrescue node\n  etcdrescue node --host-root /host -o json\n  etcdrescue --context prod node worker-3",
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

func (o *nodeOptions) Complete(args arguments) (err error) {
	o.name, err = args.optional()
	return err
}

func (o *nodeOptions) Run(ctx context.Context, env *environment) error {
	take, invocation := o.takeHere, view.Invocation{Tool: "etcdrescue"}
	if env.global.kube.cluster != nil {
		take, invocation = o.takeThroughPod, env.global.invocation()
	}
	report, err := take(ctx, env)
	if err != nil {
		return err
	}
	o.output.print(env.out, report, func() { view.Node(env.out, report, invocation) })
	return foundIf(len(report.Problems()) > 0)
}

func (o *nodeOptions) takeHere(ctx context.Context, env *environment) (*node.Report, error) {
	if o.name != "" {
		return nil, exit.WithHint(exit.Usagef("node takes no argument without a kubeconfig: it looks at the machine on which it runs"),
			"add --context, run `ssh %s etcdrescue node`, or see what etcd has with `etcdrescue explain %s`", shell.Quote(o.name), shell.Quote("node/"+o.name))
	}
	o.survey.HostRoot = env.global.hostRoot
	report, err := survey.Take(ctx, o.survey)
	if errors.Is(err, survey.ErrNoNode) {
		return nil, exit.WithHint(err, "run it on the node itself, or give the node's root folder with --host-root")
	}
	return report, err
}

func (o *nodeOptions) takeThroughPod(ctx context.Context, env *environment) (*node.Report, error) {
	kube := &env.global.kube
	if o.name == "" && len(kube.Nodes) == 1 {
		o.name = kube.Nodes[0]
	} else if o.name == "" {
		return nil, exit.Usagef("through a kubeconfig, node needs the NAME of one")
	}
	output, code, err := kube.cluster.Survey(ctx, o.name, kube.nodeImage, "node", "-o", "json", "--node-name="+o.name,
		"--kubelet-dir="+o.survey.KubeletFolder, "--runtime-endpoint="+o.survey.RuntimeSocket, "--runtime-timeout="+o.survey.Timeout.String())
	switch {
	case errors.Is(err, remote.ErrImage):
		return nil, exit.WithHint(err, "push this release's image to a registry that the node can reach, and name it with --node-image")
	case err != nil:
		return nil, err
	case code != int(exit.OK) && code != int(exit.Found):
		return nil, fmt.Errorf("on %s it ended with exit code %d: %s", o.name, code, bytes.TrimSpace(output))
	}
	return node.Decode(bytes.NewReader(output))
}
