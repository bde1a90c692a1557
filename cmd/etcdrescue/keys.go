package main

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

func keysCommand() *cli.Command {
	return &cli.Command{
		Name: "keys", Category: groupLook, Usage: "list the etcd keys that exist", ArgsUsage: "[PREFIX]",
		Description: "With -o json, each key has its revisions, lease and size.\n\nExamples:\n" +
			"  etcdrescue keys /registry/pods/shop/\n  etcdrescue keys --snapshot backup.db --revision 4200 -o json",
		Flags:  []cli.Flag{pastRevisionFlag(), outputFlag()},
		Action: action(runKeys),
	}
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
	source, err := s.openSource()
	if err != nil {
		return err
	}
	view, err := source.View(s.ctx, s.Int64("revision"))
	if err != nil {
		return err
	}
	view = s.follow(source, view, s.Int64("revision"))
	s.busy("reading keys")
	span := etcdstore.Prefix(s.Args().First())
	if !s.wantsJSON() {
		return view.Keys(s.ctx, span, func(key string) error {
			s.printf("%s", key)
			return nil
		})
	}
	revision, keys := view.Revision(), []listedKey{}
	if err := view.Walk(s.ctx, span, func(kv etcdstore.KeyValue) error {
		keys = append(keys, listedKey{kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value)})
		return nil
	}); err != nil {
		return err
	}
	return s.printJSON(struct {
		Revision int64       `json:"revision"`
		Keys     []listedKey `json:"keys"`
	}{revision, keys})
}
