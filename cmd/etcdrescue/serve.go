package main

import (
	"encoding/json"
	"errors"
	"math"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", Category: groupLook, Usage: "run a read-only Kubernetes API on loopback, for kubectl, k9s or helm",
		Description: "Whoever can read the kubeconfig can read every Secret. It prints its URL when it is ready, and runs\n" +
			"until interrupted.\n\nExamples:\n" +
			"  etcdrescue serve --snapshot backup.db --kubeconfig-out backup.kubeconfig\n" +
			"  kubectl --kubeconfig backup.kubeconfig get pods -A",
		Flags: momentFlags(
			&cli.StringFlag{Name: "kubeconfig-out", Usage: "write the kubeconfig to `FILE`, with mode 0600"},
			&cli.UintFlag{Name: "port", Usage: "the `PORT` to listen on", DefaultText: "a free one"},
			outputFlag(),
		),
		Action: action(runServe),
	}
}

func runServe(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	path := s.String("kubeconfig-out")
	if path == "" {
		return usagef("serve needs --kubeconfig-out FILE")
	}
	if s.Uint("port") > math.MaxUint16 {
		return usagef("--port takes at most %d", math.MaxUint16)
	}
	opened, err := s.openReader(source.Config{})
	if err != nil {
		return err
	}
	handler, err := kubeapi.NewHandler(s.ctx, opened.Reader, kubeapi.Options{Follow: opened.asked == 0})
	if err != nil {
		return err
	}
	server, err := kubeapi.Listen(handler, int(s.Uint("port")))
	if err != nil {
		return err
	}
	if err := server.WriteKubeconfig(durable.OS{}, path); err != nil {
		return errors.Join(err, server.Close())
	}
	s.sayf("The read-only API is ready; Ctrl-C stops it. Try:")
	s.sayCommand(" ", shell.Join("kubectl", "--kubeconfig", path, "get", "pods", "-A"))
	if !s.wantsJSON() {
		s.printf("%s", server.URL())
	} else {
		err = json.NewEncoder(s.out).Encode(map[string]string{"url": server.URL(), "kubeconfig": path})
	}
	if err = errors.Join(err, s.out.Flush()); err != nil {
		return errors.Join(err, server.Close())
	}
	return server.Serve(s.ctx)
}
