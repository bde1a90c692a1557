// Package kine reads the SQLite database that k3s and k0s use in place of etcd.
package kine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// ErrDamaged is a database that SQLite cannot read. It is no [etcdstore.ErrDamaged], as it has no bbolt pages to salvage.
var ErrDamaged = errors.New("the SQLite database is damaged or truncated")

// Read loads a database, with its write-ahead log, into memory. Errors call it name.
//
// A server may be writing to it meanwhile. Nothing is written, except that SQLite must make a
// "-shm" file for a "-wal" that has none: give it a copy of such a pair.
func Read(ctx context.Context, path, name string) (*etcdstore.File, error) {
	file, err := read(ctx, path)
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch code := failure.Code() & 0xff; {
		case code == sqlite3.SQLITE_CORRUPT, code == sqlite3.SQLITE_NOTADB:
			err = ErrDamaged
		case strings.Contains(failure.Error(), "no such table"):
			err = fmt.Errorf("%w: it is an SQLite database, but has no kine table", etcdstore.ErrNotSnapshot)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return file, nil
}

func read(ctx context.Context, path string) (*etcdstore.File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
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
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	// One statement sees one moment. Where older releases write 0, newer ones may write NULL.
	rows, err := db.QueryContext(ctx, `SELECT id, CAST(name AS TEXT), IFNULL(created, 0), IFNULL(deleted, 0),
		IFNULL(create_revision, 0), IFNULL(prev_revision, 0), IFNULL(lease, 0), value,
		(SELECT page_count * page_size FROM pragma_page_count, pragma_page_size) FROM kine ORDER BY id`)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	return load(rows)
}

func load(rows *sql.Rows) (*etcdstore.File, error) {
	var events []etcdstore.Event
	var newest, compacted int64
	var status etcdstore.Status
	// kine keeps no versions, so they are counted from the rows that compaction has left.
	versions := map[string]int64{}
	for rows.Next() {
		var e etcdstore.Event
		var created bool
		var previous int64
		if err := rows.Scan(&e.ModRevision, &e.Key, &created, &e.Deleted, &e.CreateRevision, &previous, &e.Lease, &e.Value, &status.Size); err != nil {
			return nil, err
		}
		newest = e.ModRevision
		switch {
		case e.Key == "compact_rev_key":
			compacted = max(compacted, previous)
			continue
		case strings.HasPrefix(e.Key, "gap-"):
			continue
		case e.Deleted:
			e.KeyValue = etcdstore.KeyValue{Key: e.Key, ModRevision: e.ModRevision}
		case created:
			e.CreateRevision, e.Version = e.ModRevision, 1
		default:
			e.Version = max(versions[e.Key], 1) + 1
		}
		versions[e.Key] = e.Version
		status.SizeInUse += int64(len(e.Key) + len(e.Value))
		events = append(events, e)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return etcdstore.FileOf(events, newest, compacted, status), nil
}
