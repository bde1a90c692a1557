package etcdstore

import (
	"context"
	"fmt"
	"io"
	"time"
)

// Snapshot streams the database with its checksum. Reading fails if etcd stalls for the command timeout.
func (l *Live) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	m := l.member()
	if m.kine {
		return l.kineSnapshot(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stream := &snapshotStream{cancel: cancel, cause: func() error { return context.Cause(ctx) }, timeout: l.timeout}
	stream.watchdog = time.AfterFunc(l.timeout, func() { cancel(fmt.Errorf("etcd sent nothing for %s", l.timeout)) })
	reader, err := m.client.Snapshot(ctx)
	stream.watchdog.Stop()
	if err != nil {
		err = stream.explain(err)
		cancel(nil)
		return nil, err
	}
	stream.ReadCloser = reader
	return stream, nil
}

type snapshotStream struct {
	io.ReadCloser
	watchdog *time.Timer
	timeout  time.Duration
	cancel   context.CancelCauseFunc
	cause    func() error
}

func (s *snapshotStream) Read(p []byte) (int, error) {
	s.watchdog.Reset(s.timeout)
	n, err := s.ReadCloser.Read(p)
	s.watchdog.Stop()
	return n, s.explain(err)
}

func (s *snapshotStream) explain(err error) error {
	if cause := s.cause(); err != nil && cause != nil {
		return cause
	}
	return err
}

func (s *snapshotStream) Close() error {
	s.cancel(nil)
	return s.ReadCloser.Close()
}
