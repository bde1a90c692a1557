package main

import (
	"encoding/json"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
)

func sandboxCommand() *cli.Command {
	return &cli.Command{
		Name: "sandbox", Category: groupKeep, Usage: "run a throwaway etcd with a snapshot's keys, to rehearse on",
		Description: "It listens on loopback without TLS, so every local user can read it. It prints its endpoint when\n" +
			"it is ready, and runs until interrupted. Its data is removed however it ends; the snapshot is never modified.\n\n" +
			"Examples:\n  etcdrescue sandbox --from backup.db --port 23790\n  etcdrescue scan --endpoints http://127.0.0.1:23790",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "the snapshot `FILE` to start from"},
			&cli.UintFlag{Name: "port", Usage: "the client `PORT`", DefaultText: "a free one"},
			outputFlag(),
		},
		Action: action(runSandbox),
	}
}

func runSandbox(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	if !s.IsSet("from") {
		return usagef("sandbox needs --from FILE")
	}
	if err := s.confineTemporaryFiles(); err != nil {
		return err
	}
	// Otherwise a write to a closed pipe would end the process on the spot, rather than fail.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	file, err := s.openForEtcd(s.String("from"), true)
	if err != nil {
		return err
	}
	if err := file.CheckLoadable(s.ctx); err != nil {
		return err
	}
	server, err := embedded.Start(s.ctx, embedded.Options{Snapshot: file.Path(), Port: int(s.Uint("port"))})
	if err != nil {
		return err
	}
	s.closeLater(server)
	if err := file.CheckUnchanged(); err != nil {
		return err
	}
	s.sayf("The sandbox is ready; Ctrl-C removes it. Rehearse with a state folder of its own:")
	s.sayCommand(" ", "etcdrescue --endpoints "+server.Endpoint()+" --state-dir ./rehearsal scan")
	if !s.wantsJSON() {
		s.printf("%s", server.Endpoint())
	} else if err := json.NewEncoder(s.out).Encode(map[string]string{"endpoint": server.Endpoint()}); err != nil {
		return err
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	<-s.ctx.Done()
	return nil
}
