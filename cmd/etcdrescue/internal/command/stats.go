package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

type statsOptions struct {
	noArguments
	top    uint
	moment momentOptions
	output format
}

func statsCommand(g *globalOptions) *cli.Command {
	o := &statsOptions{}
	return &cli.Command{
		Name: "stats", Category: cmdline.GroupLook, Usage: "show what takes the space, by resource and namespace",
		Description: "A compaction turns history into free pages, and a defragmentation gives those back to the disk.\n\nExamples:\n" +
			"  etcdrescue stats\n  etcdrescue stats --snapshot backup.db --top 30",
		Flags:  o.moment.flags(&cli.UintFlag{Name: "top", Value: 10, Usage: "show `N` rows in each table", Destination: &o.top}, outputFlag(&o.output)),
		Action: g.lookAction(o),
	}
}

func (o *statsOptions) Run(ctx context.Context, env *environment) error {
	opened, asked, err := o.moment.open(ctx, env, source.Config{AllHistory: true})
	if err != nil {
		return err
	}
	store, err := wholeStore(ctx, opened, asked)
	if err != nil {
		return err
	}
	if asked != 0 {
		env.out.Note("only keys and their history are measured, as nothing records the overhead and free pages of the past")
	}
	top := int(min(o.top, 1<<30))
	stats, err := measure(ctx, env.out, store, asked, top)
	if err != nil {
		return err
	}
	o.output.print(env.out, stats, func() { view.Stats(env.out, stats, top) })
	return nil
}

func measure(ctx context.Context, out *terminal.Terminal, store *registry.Store, asked int64, top int) (inspect.Stats, error) {
	out.Busy("measuring")
	return registry.StartOver(ctx, store, asked, func(store *registry.Store) (inspect.Stats, error) { return inspect.Measure(ctx, store, top) })
}
