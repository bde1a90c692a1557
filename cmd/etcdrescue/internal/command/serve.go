package command

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

type serveOptions struct {
	kubeconfigOut string
	port          int
	moment        momentOptions
	output        format
}

func serveCommand(g *globalOptions) *cli.Command {
	o := &serveOptions{}
	return &cli.Command{
		Name: "serve", Category: cmdline.GroupLook, Usage: "run a read-only Kubernetes API on loopback, for kubectl, k9s or helm",
		Description: "Whoever can read the kubeconfig can read every Secret. It prints its URL when it is ready, and runs\n" +
			"until interrupted.\n\nExamples:\n" +
			"  etcdrescue serve --snapshot backup.db --kubeconfig-out backup.kubeconfig\n" +
			"  kubectl --kubeconfig backup.kubeconfig get pods -A",
		Flags: o.moment.flags(
			&cli.StringFlag{Name: "kubeconfig-out", Usage: "write the kubeconfig to `FILE`, with mode 0600", Destination: &o.kubeconfigOut},
			portFlag(&o.port, "the `PORT` to listen on"), outputFlag(&o.output)),
		Action: g.lookAction(o),
	}
}

func (o *serveOptions) Complete(args arguments) error {
	if err := args.want(0, 0); err != nil {
		return err
	}
	if o.kubeconfigOut == "" {
		return exit.Usagef("serve needs --kubeconfig-out FILE")
	}
	return nil
}

func (o *serveOptions) Run(ctx context.Context, env *environment) error {
	opened, err := openReader(ctx, env, &o.moment, source.Config{WillVerify: true})
	if err != nil {
		return err
	}
	handler, err := kubeapi.NewHandler(ctx, opened.Reader, kubeapi.Options{Follow: opened.asked == 0})
	if err != nil {
		return err
	}
	server, err := kubeapi.Listen(handler, o.port)
	if err != nil {
		return err
	}
	if err := server.WriteKubeconfig(durable.OS{}, o.kubeconfigOut); err != nil {
		return errors.Join(err, server.Close())
	}
	env.out.Sayf("The read-only API is ready; Ctrl-C stops it. Try:")
	env.out.SayCommand(" ", shell.Join("kubectl", "--kubeconfig", o.kubeconfigOut, "get", "pods", "-A"))
	if o.output == formatJSON {
		env.out.PrintJSONLine(map[string]string{"url": server.URL(), "kubeconfig": o.kubeconfigOut})
	} else {
		env.out.Printf("%s", server.URL())
	}
	if err := env.out.Flush(); err != nil {
		return errors.Join(err, server.Close())
	}
	return server.Serve(ctx)
}
