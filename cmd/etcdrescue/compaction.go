package main

import (
	"cmp"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

// The API server has etcd compacted every five minutes, which can remove the revision that a command is reading.

// follow is for a command that prints as it reads: it goes on at the newest revision, and says so when it ends.
// A revision that was asked for is never left.
func (s *session) follow(opened *source.Source, view etcdstore.View, asked int64) etcdstore.View {
	if !opened.Can().Live || asked != 0 {
		return view
	}
	follower := etcdstore.Follow(opened.Data, view)
	s.closeLater(moveWarning{s, follower})
	return follower
}

type moveWarning struct {
	s        *session
	follower *etcdstore.Follower
}

func (w moveWarning) Close() error {
	for _, move := range w.follower.Moves() {
		place := "from " + move.Key + " on"
		if key, after := strings.CutSuffix(move.Key, "\x00"); after || key == "" {
			place = "after " + cmp.Or(key, "that")
		}
		w.s.sayf("warning: etcd compacted revision %d meanwhile, so what was read %s is of revision %d; run this again to read everything at a single revision",
			move.From, place, move.To)
	}
	return nil
}
