package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

func keysCommand() *cli.Command {
	return &cli.Command{
		Name: "keys", Category: groupLook, Usage: "list the etcd keys that exist", ArgsUsage: "[PREFIX]",
		Description: "With -o json, each key has its revisions, lease and size.\n\nExamples:\n" +
			"  etcdrescue keys /registry/pods/shop/\n  etcdrescue keys --snapshot backup.db --revision 4200 -o json",
		Flags:  momentFlags(outputFlag()),
		Action: action(runKeys),
	}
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

func runKeys(s *session) error {
	if err := s.wantArgs(0, 1); err != nil {
		return err
	}
	opened, err := s.openSource(source.Config{})
	if err != nil {
		return err
	}
	asked, err := s.askedRevision(opened)
	if err != nil {
		return err
	}
	data, view, err := opened.NearestView(s.ctx, asked)
	if err != nil {
		return err
	}
	s.busy("reading keys")
	span := etcdstore.Prefix(s.Args().First())
	if !s.wantsJSON() {
		return s.follow(opened, view, asked).Keys(s.ctx, span, func(key string) error {
			s.printf("%s", key)
			return nil
		})
	}
	list, err := registry.StartOver(s.ctx, &registry.Store{View: view, Source: data}, asked, func(store *registry.Store) (keyList, error) {
		list := keyList{Revision: store.Revision(), Keys: []listedKey{}}
		err := store.Walk(s.ctx, span, func(kv etcdstore.KeyValue) error {
			list.Keys = append(list.Keys, listedKey{kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value)})
			return nil
		})
		return list, err
	})
	if err != nil {
		return err
	}
	return s.printJSON(list)
}
