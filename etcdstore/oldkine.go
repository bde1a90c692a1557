package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Before 0.16.3, kine takes every range of keys for a folder, and silently returns too few. Its reads and guarded writes of
// one key are sound. So views come from its SQLite file, at the revision that its socket gives, and all else from the socket.

// useKineDatabase finds the file that the kine behind m serves.
func (l *Live) useKineDatabase(ctx context.Context, m *link) error {
	err := fs.ErrNotExist
	if l.config.KineDatabase != nil {
		m.database, err = l.config.KineDatabase(ctx, m.endpoint)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("its SQLite file, from which they would be read, was not found")
	} else if err == nil {
		err = m.checkServes(ctx, m.database)
	}
	if err != nil {
		return fmt.Errorf("%s: %w, in a release before 0.16.3, which cannot read a range of keys: %w", m.endpoint, ErrKine, err)
	}
	return nil
}

var errOtherDatabase = errors.New("the SQLite file is not the one that it serves")

// checkServes wants the file's newest revision to lie between two readings of the socket's, and both to have the same last writes.
func (m *link) checkServes(ctx context.Context, database Source) error {
	const compared = 10
	before, err := m.ping(ctx, 0)
	if err != nil {
		return err
	}
	view, err := database.View(ctx, 0)
	if err != nil {
		return err
	}
	after, err := m.ping(ctx, 0)
	if err != nil {
		return err
	}
	if view.Revision() < before || view.Revision() > after {
		return fmt.Errorf("%w: the file is at revision %d, and kine at %d", errOtherDatabase, view.Revision(), after)
	}
	oldest, err := database.Oldest(ctx)
	if err != nil {
		return err
	}
	return view.History(ctx, Span{}, max(oldest, view.Revision()-compared), func(e Event) error {
		if e.Deleted {
			return nil
		}
		served, err := liveView{m, e.ModRevision}.Get(ctx, e.Key)
		if err == nil && (served == nil || (served.Key == e.Key && string(served.Value) != string(e.Value))) {
			return fmt.Errorf("%w: they differ in %s", errOtherDatabase, e.Key)
		}
		return err
	})
}

// viewDatabase fails if the file lags behind the socket, as it would if it had been replaced.
func (m *link) viewDatabase(ctx context.Context, revision int64) (View, error) {
	view, err := m.database.View(ctx, revision)
	if errors.Is(err, ErrFutureRevision) {
		return nil, fmt.Errorf("kine has revision %d, and %w", revision, errOtherDatabase)
	}
	return view, err
}

// databaseStatus spares kine from reading every page for its size.
func (m *link) databaseStatus(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	status, err := m.database.Status(ctx)
	return &etcdserverpb.StatusResponse{DbSize: status.Size}, err
}
