package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

type keysOptions struct {
	prefix string
	moment momentOptions
	output format
}

func keysCommand(g *globalOptions) *cli.Command {
	o := &keysOptions{}
	return &cli.Command{
		Name: "keys", Category: cmdline.GroupLook, Usage: "list the etcd keys that exist", ArgsUsage: "[PREFIX]",
		Description: "With -o json, each key has its revisions, lease and size.\n\nExamples:\n" +
			"  etcdrescue keys /registry/pods/shop/\n  etcdrescue keys --snapshot backup.db --revision 4200 -o json",
		Flags:  o.moment.flags(outputFlag(&o.output)),
		Action: g.lookAction(o),
	}
}

func (o *keysOptions) Complete(args arguments) (err error) {
	o.prefix, err = args.optional()
	return err
}

type keyList struct {
	Revision int64       `json:"revision"`
	Keys     []listedKey `json:"keys"`
}

type listedKey struct {
	Key            string `json:"key"`
	CreateRevision int64  `json:"createRevision"`
	ModRevision    int64  `json:"modRevision"`
	Version        int64  `json:"version"`
	// Lease is a string because JSON readers round integers this large.
	Lease int64 `json:"lease,omitempty,string"`
	Size  int   `json:"valueBytes"`
}

func (o *keysOptions) Run(ctx context.Context, env *environment) error {
	opened, asked, err := o.moment.open(ctx, env, source.Config{})
	if err != nil {
		return err
	}
	data, pinned, err := opened.NearestView(ctx, asked)
	if err != nil {
		return err
	}
	env.out.Busy("reading keys")
	span := etcdstore.Prefix(o.prefix)
	if o.output != formatJSON {
		return follow(env, opened, pinned, asked).Keys(ctx, span, func(key string) error {
			env.out.Printf("%s", key)
			return nil
		})
	}
	list, err := registry.StartOver(ctx, &registry.Store{View: pinned, Source: data}, asked, func(store *registry.Store) (keyList, error) {
		list := keyList{Revision: store.Revision(), Keys: []listedKey{}}
		err := store.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
			list.Keys = append(list.Keys, listedKey{kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value)})
			return nil
		})
		return list, err
	})
	if err != nil {
		return err
	}
	env.out.PrintJSON(list)
	return nil
}
