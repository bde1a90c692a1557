package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// The API server has etcd compacted every five minutes, which can remove the revision that a command is reading.

// follow is for a command that prints as it reads: it goes on at the newest revision, and says so when it ends.
// A revision that was asked for is never left.
func (s *session) follow(source etcdstore.Source, view etcdstore.View, asked int64) etcdstore.View {
	if _, live := source.(*etcdstore.Live); !live || asked != 0 {
		return view
	}
	follower := etcdstore.Follow(source, view)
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
		w.s.sayf("warning: etcd compacted revision %d meanwhile, so what was read %s is of revision %d; run this again for one moment",
			move.From, place, move.To)
	}
	return nil
}

// startingOver is for a command that prints only at its end: it reads everything again, at the newest revision.
// If a revision was asked for, it stays, and only the start of history has moved.
func startingOver[T any](s *session, store *registry.Store, read func(*registry.Store) (T, error)) (T, error) {
	const attempts = 4
	for attempt := 1; ; attempt++ {
		result, err := read(store)
		if !errors.Is(err, etcdstore.ErrCompacted) || attempt == attempts {
			return result, err
		}
		if store, err = store.At(s.ctx, s.Int64("revision")); err != nil {
			return result, err
		}
	}
}
