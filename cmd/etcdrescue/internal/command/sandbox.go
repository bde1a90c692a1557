package command

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
)

type sandboxOptions struct {
	noArguments
	port   int
	moment momentOptions
	output format
}

func sandboxCommand(g *globalOptions) *cli.Command {
	o := &sandboxOptions{}
	return &cli.Command{
		Name: "sandbox", Category: cmdline.GroupKeep, Usage: "run a throwaway etcd with a snapshot's keys, to rehearse on",
		Description: "It listens on loopback without TLS, so every local user can read it. It prints its endpoint when\n" +
			"it is ready, and runs until interrupted. Its data is removed however it ends; the snapshot is never modified.\n" +
			"With --at or --revision it holds that moment of the cluster. A lone --from FILE stands for --snapshot FILE.\n\n" +
			"Examples:\n  etcdrescue sandbox --snapshot backup.db --port 23790\n  etcdrescue scan --endpoints http://127.0.0.1:23790",
		Flags:  o.moment.flags(portFlag(&o.port, "the client `PORT`"), outputFlag(&o.output)),
		Action: g.action(o),
	}
}

func (o *sandboxOptions) Run(ctx context.Context, env *environment) error {
	path, err := o.chooseSnapshot(env.global)
	if err != nil {
		return err
	}
	if err := confineTemporaryFiles(env); err != nil {
		return err
	}
	// Otherwise a write to a closed pipe would end the process on the spot, rather than fail.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if o.moment.given() {
		path = filepath.Join(os.TempDir(), "moment.db")
		if _, err := saveMoment(ctx, env, &o.moment, path); err != nil {
			return err
		}
	}
	server, err := o.start(ctx, env, path)
	if err != nil {
		return err
	}
	env.out.Sayf("The sandbox is ready; Ctrl-C removes it. Rehearse with a state folder of its own:")
	env.out.SayCommand(" ", "etcdrescue --endpoints "+server.Endpoint()+" --state-dir ./rehearsal scan")
	if o.output == formatJSON {
		env.out.PrintJSONLine(map[string]string{"endpoint": server.Endpoint()})
	} else {
		env.out.Printf("%s", server.Endpoint())
	}
	if err := env.out.Flush(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// chooseSnapshot gives the file to start from. There is none yet for a moment of the past.
func (o *sandboxOptions) chooseSnapshot(g *globalOptions) (string, error) {
	from := o.moment.from.typed
	switch {
	case o.moment.given():
		return "", nil
	case g.snapshot != nil && len(from) == 0:
		return *g.snapshot, nil
	case g.snapshot == nil && len(from) == 1:
		return from[0], nil
	case len(from) == 0:
		return "", exit.Usagef("sandbox needs --snapshot FILE, --at TIME or --revision N")
	}
	return "", exit.Usagef("sandbox starts from one snapshot, and reads more of the past only for --at or --revision")
}

func (o *sandboxOptions) start(ctx context.Context, env *environment, path string) (*embedded.Server, error) {
	file, err := env.openForEtcd(ctx, path, true)
	if err != nil {
		return nil, err
	}
	if err := file.CheckLoadable(ctx); err != nil {
		return nil, err
	}
	if err := backup.CheckRoomForMember(ctx, file, os.TempDir()); err != nil {
		return nil, exit.WithHint(fmt.Errorf("not enough room for a sandbox: %w", err), "set TMPDIR to a folder on a disk with more room")
	}
	server, err := embedded.Start(ctx, embedded.Options{Snapshot: file.Path(), Port: o.port})
	if err != nil {
		return nil, err
	}
	env.closeLater(server)
	return server, file.CheckUnchanged()
}
