// Package kine reads the SQLite database that k3s and k0s use in place of etcd.
//
// Where compaction has stalled, that database has gigabytes of history. So nothing is kept in memory, and
// each read is a short query: a long transaction would keep a running kine from checkpointing its log.
package kine

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// ErrDamaged means that SQLite cannot read the database. [Salvage] recovers what is intact.
var ErrDamaged = errors.New("the SQLite database is damaged or truncated")

// Read opens a database with its write-ahead log. Errors call it name. The files may be removed once it is open.
//
// A running kine may write to it meanwhile; a view fails once kine has compacted its revision. Nothing is written, with
// one exception: SQLite creates a "-shm" file beside a "-wal" that has none. Copy such a database and its log first.
func Read(ctx context.Context, path, name string) (*etcdstore.File, error) {
	d, err := open(ctx, path, name)
	if err != nil {
		return nil, err
	}
	file, err := etcdstore.FileOver(ctx, d)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return file, nil
}

func open(ctx context.Context, path, name string) (*database, error) {
	address, err := readOnlyAddress(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	d := &database{name: name}
	if d.pool, err = sql.Open("sqlite", address); err != nil {
		return nil, d.explain(err)
	}
	if d.connection, err = d.pool.Conn(ctx); err != nil {
		return nil, errors.Join(d.explain(err), d.pool.Close())
	}
	return d, nil
}

// Behind opens the database of the kine at an endpoint, for [etcdstore.Config]. Unless its path is known, it is looked for near the socket.
func Behind(known string) func(context.Context, string) (etcdstore.Source, error) {
	return func(ctx context.Context, endpoint string) (etcdstore.Source, error) {
		paths := []string{known}
		if scheme, socket, _ := strings.Cut(endpoint, ":"); known == "" && (scheme == "unix" || scheme == "unixs") {
			dir := filepath.Dir(strings.TrimPrefix(socket, "//"))
			paths = []string{filepath.Join(dir, "db", "state.db"), filepath.Join(dir, "state.db")}
		}
		for _, path := range paths {
			// The log lies beside the real file.
			resolved, err := filepath.EvalSymlinks(path)
			if path == "" || errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return nil, err
			}
			d, err := open(ctx, resolved, path)
			if err != nil {
				return nil, err
			}
			return d, nil
		}
		return nil, fs.ErrNotExist
	}
}

func readOnlyAddress(path string) (string, error) {
	path, err := filepath.Abs(path)
	exists := func(suffix string) bool {
		_, err := os.Stat(path + suffix)
		return err == nil
	}
	options := "mode=ro&_pragma=busy_timeout(5000)"
	if !exists("-wal") {
		// No server has it open, and without this SQLite would leave a log beside it.
		options += "&immutable=1"
	} else if exists("-shm") {
		options += "&readonly_shm=1"
	}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String(), err
}

// database keeps to one connection, which holds the files open.
type database struct {
	name       string
	pool       *sql.DB
	mu         sync.Mutex
	connection *sql.Conn
}

func (d *database) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.connection.Close(); !errors.Is(err, sql.ErrConnDone) {
		return errors.Join(err, d.pool.Close())
	}
	return nil
}

func (d *database) explain(err error) error {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch code := failure.Code() & 0xff; {
		case code == sqlite3.SQLITE_CORRUPT, code == sqlite3.SQLITE_NOTADB:
			err = ErrDamaged
		case strings.Contains(failure.Error(), "no such table"):
			err = fmt.Errorf("%w: it is an SQLite database, but has no kine table", etcdstore.ErrNotSnapshot)
		}
	}
	return fmt.Errorf("%s: %w", d.name, err)
}

// query gives each row to scan, until that returns false.
func (d *database) query(ctx context.Context, scan func(*sql.Rows) (bool, error), statement string, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// The driver gives up a connection whose query was interrupted, and this one cannot be made again.
	rows, err := d.connection.QueryContext(context.WithoutCancel(ctx), statement, args...)
	if err != nil {
		return d.explain(err)
	}
	defer func() { _ = rows.Close() }()
	for more := true; more && err == nil && rows.Next(); {
		more, err = scan(rows)
	}
	if err = cmp.Or(err, rows.Err()); err != nil {
		return d.explain(err)
	}
	return nil
}

func (d *database) numbers(ctx context.Context, statement string, into ...any) error {
	return d.query(ctx, func(rows *sql.Rows) (bool, error) { return false, rows.Scan(into...) }, statement)
}

func (d *database) Oldest(ctx context.Context) (oldest int64, err error) {
	err = d.numbers(ctx, `SELECT IFNULL(MAX(prev_revision), 0) FROM kine WHERE name = 'compact_rev_key'`, &oldest)
	return max(oldest, 1), err
}

// stillHas fails if a revision has been compacted. Checking after a read is enough, as kine removes
// rows and moves its compaction mark in one transaction.
func (d *database) stillHas(ctx context.Context, revision int64) error {
	oldest, err := d.Oldest(ctx)
	if err == nil && revision < oldest {
		return fmt.Errorf("%w: asked for %d, and the oldest is %d", etcdstore.ErrCompacted, revision, oldest)
	}
	return err
}

func (d *database) Status(ctx context.Context) (status etcdstore.Status, err error) {
	status.Kine = true
	if status.Compacted, err = d.Oldest(ctx); err == nil {
		err = d.numbers(ctx, `SELECT page_count * page_size, (page_count - freelist_count) * page_size
			FROM pragma_page_count, pragma_page_size, pragma_freelist_count`, &status.Size, &status.SizeInUse)
	}
	return status, err
}

func (d *database) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	var newest int64
	if err := d.numbers(ctx, `SELECT IFNULL(MAX(id), 1) FROM kine`, &newest); err != nil {
		return nil, err
	}
	if revision > newest {
		return nil, fmt.Errorf("%w: asked for %d, and the newest is %d", etcdstore.ErrFutureRevision, revision, newest)
	}
	if revision == 0 {
		return view{d, newest}, nil
	}
	return view{d, revision}, d.stillHas(ctx, revision)
}
