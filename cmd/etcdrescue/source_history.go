package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// longHistory is the most revisions that are read through a watch. etcd sends a watcher a thousand at a
// time, and for each thousand loads all that remain: a long history costs it gigabytes and many minutes.
const longHistory = 10_000

// openStoreWithHistory is openStore for a command that reads all of history. If live etcd has a long one,
// it reads a temporary snapshot instead, which costs etcd next to nothing.
func (s *session) openStoreWithHistory(revision int64) (*registry.Store, error) {
	store, err := s.openStore(revision)
	if err != nil {
		return nil, err
	}
	live, isLive := store.Source.(*etcdstore.Live)
	if !isLive {
		return store, nil
	}
	oldest, err := live.Oldest(s.ctx)
	if err != nil {
		return nil, err
	}
	// A watch costs as much if it is read only up to an old revision.
	newest, err := live.View(s.ctx, 0)
	if err != nil || newest.Revision()-oldest <= longHistory {
		return store, err
	}
	s.sayf("note: etcd has %d revisions of history, so they are read from a temporary snapshot", newest.Revision()-oldest)
	file, err := s.temporarySnapshot(live)
	if err != nil {
		return nil, withHint(fmt.Errorf("taking a temporary snapshot: %w", err),
			"set TMPDIR to a folder with room for etcd's database, or read a saved snapshot with --snapshot")
	}
	store.Source = liveCopy{file, live}
	return store.At(s.ctx, revision)
}

func (s *session) temporarySnapshot(live *etcdstore.Live) (*etcdstore.File, error) {
	s.busy("taking a temporary snapshot")
	stream, err := live.Snapshot(s.ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	database, err := unpack.Find(s.ctx, "-", unpack.Options{Stdin: stream, Limit: math.MaxInt64})
	if err != nil {
		return nil, err
	}
	s.closeLater(database)
	database.Name, database.WillVerify = "etcd's snapshot", true
	file, err := database.Open(s.ctx)
	if err != nil {
		return nil, err
	}
	s.closeLater(file)
	if !file.HasChecksum() {
		return nil, errors.New("it ended before its checksum")
	}
	return file, file.Verify(s.ctx)
}

// liveCopy still has the quota and the clock of the etcd that it was copied from.
type liveCopy struct {
	*etcdstore.File
	live *etcdstore.Live
}

func (c liveCopy) Status(ctx context.Context) (etcdstore.Status, error) { return c.live.Status(ctx) }
