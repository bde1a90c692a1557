package main

import (
	"cmp"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

// follow gives a view that survives compaction, for a command that prints as it reads and so cannot start again.
// The API server compacts etcd every five minutes, which can remove the revision that is being read. The view then goes on
// at the newest revision, and a warning says so when the command ends. If the user asked for a revision, the view stays at it.
func (s *session) follow(opened *source.Source, view etcdstore.View, asked int64) etcdstore.View {
	if !opened.Can().Live || asked != 0 {
		return view
	}
	follower := etcdstore.Follow(opened.Data, view)
	s.closeLater(compactionWarning{s, follower})
	return follower
}

// compactionWarning reports each change of revision when the session closes it.
type compactionWarning struct {
	s        *session
	follower *etcdstore.Follower
}

func (w compactionWarning) Close() error {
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
