package recover_test

import (
	"context"
	"errors"
	"io"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

var errNoAnswer = errors.New("etcd did not answer")

// server is real etcd with faults. It checks the promise before every transaction.
type server struct {
	*etcdstore.Live
	faults       *faults
	beforeCommit func(etcdstore.Txn)
}

func (s *server) call(name string) error {
	if s.faults.next(inEtcd, name) {
		return errNoAnswer
	}
	return nil
}

func orFail[T any](fault error, call func() (T, error)) (T, error) {
	if fault != nil {
		var none T
		return none, fault
	}
	return call()
}

// twice can fail before a call takes effect, and after: then only its reply is lost.
func (s *server) twice(name string, call func() error) error {
	err := s.call(name)
	if err == nil {
		if err = call(); err == nil {
			err = s.call("the reply to " + name)
		}
	}
	return err
}

func (s *server) Commit(ctx context.Context, txn etcdstore.Txn) (revision int64, err error) {
	return revision, s.twice("commit", func() error {
		s.beforeCommit(txn)
		revision, err = s.Live.Commit(ctx, txn)
		return err
	})
}

func (s *server) Compact(ctx context.Context) error {
	return s.twice("compact", func() error { return s.Live.Compact(ctx) })
}

func (s *server) DisarmNoSpace(ctx context.Context) error {
	return s.twice("disarm", func() error { return s.Live.DisarmNoSpace(ctx) })
}

func (s *server) Defragment(ctx context.Context, member etcdstore.Member) (int64, error) {
	return orFail(s.call("defragment"), func() (int64, error) { return s.Live.Defragment(ctx, member) })
}

func (s *server) Members(ctx context.Context) ([]etcdstore.Member, error) {
	return orFail(s.call("members"), func() ([]etcdstore.Member, error) { return s.Live.Members(ctx) })
}

func (s *server) Oldest(ctx context.Context) (int64, error) {
	return orFail(s.call("oldest"), func() (int64, error) { return s.Live.Oldest(ctx) })
}

func (s *server) Status(ctx context.Context) (etcdstore.Status, error) {
	return orFail(s.call("status"), func() (etcdstore.Status, error) { return s.Live.Status(ctx) })
}

func (s *server) LeaseAlive(ctx context.Context, lease int64) (bool, error) {
	return orFail(s.call("lease"), func() (bool, error) { return s.Live.LeaseAlive(ctx, lease) })
}

// Snapshot can fail at once, or end early as if all were well.
func (s *server) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	stream, err := orFail(s.call("snapshot"), func() (io.ReadCloser, error) { return s.Live.Snapshot(ctx) })
	if err != nil || s.call("the rest of the snapshot") == nil {
		return stream, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(stream, 16<<10), stream}, nil
}

func (s *server) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	inner, err := orFail(s.call("view"), func() (etcdstore.View, error) { return s.Live.View(ctx, revision) })
	return view{inner, s}, err
}

type view struct {
	etcdstore.View
	server *server
}

func (v view) Get(ctx context.Context, key string) (*etcdstore.KeyValue, error) {
	return orFail(v.server.call("get "+key), func() (*etcdstore.KeyValue, error) { return v.View.Get(ctx, key) })
}

func (v view) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	if err := v.server.call("walk " + span.From); err != nil {
		return err
	}
	return v.View.Walk(ctx, span, visit)
}

func (v view) Keys(ctx context.Context, span etcdstore.Span, visit func(string) error) error {
	if err := v.server.call("keys " + span.From); err != nil {
		return err
	}
	return v.View.Keys(ctx, span, visit)
}

func (v view) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	if err := v.server.call("history"); err != nil {
		return err
	}
	return v.View.History(ctx, span, after, visit)
}
