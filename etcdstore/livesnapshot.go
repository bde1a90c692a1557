package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// errCannotReadItsFile is what an empty piece of a snapshot means. etcd opens its database by name to send it. If that fails,
// as after the file was unlinked, it sends empty pieces without end, and goes on serving keys from the file that it has open.
var errCannotReadItsFile = errors.New("etcd cannot read its own database file")

// Snapshot streams the database with its checksum. Reading fails if etcd sends no byte for the command timeout.
//
// kine has no such database, and a member may have lost its own. The snapshot is then made from the keys, and has no history.
func (l *Live) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	m := l.member()
	if m.kine {
		return l.snapshotOfKeys(ctx, RebuildKine)
	}
	stream, err := m.openSnapshot(ctx)
	if err == nil {
		return stream, nil
	} else if !errors.Is(err, errCannotReadItsFile) {
		return nil, err
	}
	l.warn(fmt.Sprintf("%v at %s, so the snapshot is made from the keys that it still serves, and has no history, users or roles. "+
		"If member/snap/db was removed, do not restart that member: replace it or, if it is the only one, restore this snapshot", err, m.endpoint))
	return l.snapshotOfKeys(ctx, m.rebuild)
}

// snapshotStream reads etcd's own stream. The client's reader takes an empty piece for progress.
type snapshotStream struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	pieces  etcdserverpb.Maintenance_SnapshotClient
	unread  []byte
}

// openSnapshot waits for the first piece.
func (m *link) openSnapshot(ctx context.Context) (*snapshotStream, error) {
	s := &snapshotStream{timeout: m.timeout}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	err := s.bounded(func() (err error) {
		s.pieces, err = m.maintenance().Snapshot(s.ctx, &etcdserverpb.SnapshotRequest{})
		return err
	})
	if err == nil {
		err = s.receive()
	}
	if err != nil {
		s.cancel(nil)
		return nil, err
	}
	return s, nil
}

func (s *snapshotStream) bounded(wait func() error) error {
	watchdog := time.AfterFunc(s.timeout, func() { s.cancel(fmt.Errorf("etcd sent nothing for %s", s.timeout)) })
	defer watchdog.Stop()
	err := wait()
	if cause := context.Cause(s.ctx); err != nil && cause != nil {
		return cause
	}
	return clientv3.ContextError(s.ctx, err)
}

func (s *snapshotStream) receive() error {
	return s.bounded(func() error {
		piece, err := s.pieces.Recv()
		s.unread = piece.GetBlob()
		if err == nil && len(s.unread) == 0 {
			return errCannotReadItsFile
		}
		return err
	})
}

func (s *snapshotStream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if err := s.receive(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *snapshotStream) Close() error {
	s.cancel(nil)
	return nil
}

// rebuild gathers a view of etcd's keys, and asks for the time to live of each lease.
func (m *link) rebuild(ctx context.Context, view View) (*Rebuilt, error) {
	var failure error
	database, err := Rebuild(ctx, view, nil, func(lease int64) int64 {
		if failure != nil {
			return 0
		}
		reply, err := call(ctx, m, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
			return m.client.TimeToLive(ctx, clientv3.LeaseID(lease))
		})
		if err != nil {
			failure = fmt.Errorf("looking up lease %x: %w", lease, err)
			return 0
		}
		// One that has just run out gets the shortest life.
		return max(reply.GrantedTTL, 1)
	})
	return database, errors.Join(err, failure)
}

// snapshotOfKeys streams an ordinary etcd snapshot of the newest revision. It has no history.
func (l *Live) snapshotOfKeys(ctx context.Context, gather func(context.Context, View) (*Rebuilt, error)) (io.ReadCloser, error) {
	var database *Rebuilt
	if err := RetryCompacted(func() error {
		view, err := l.View(ctx, 0)
		if err == nil {
			database, err = gather(ctx, view)
		}
		return err
	}); err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	stream := &builtStream{PipeReader: reader, done: make(chan struct{})}
	go func() {
		defer close(stream.done)
		_ = writer.CloseWithError(database.WriteSnapshot(ctx, writer, os.TempDir()))
	}()
	return stream, nil
}

// builtStream waits on closing until its builder has removed its temporary file.
type builtStream struct {
	*io.PipeReader
	done chan struct{}
}

func (s *builtStream) Close() error {
	err := s.PipeReader.Close()
	<-s.done
	return err
}
