package kine

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// compactionRow holds the compaction point in its prev_revision.
const compactionRow = "compact_rev_key"

// schema has the one index that reading needs. kine adds its others when it starts.
const schema = `
	CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, created INTEGER, deleted INTEGER,
		create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
	CREATE INDEX kine_name_id_index ON kine (name, id)`

// Write writes a new database that holds a view and no history, and returns its revision. It builds and checks it in a scratch folder.
// That revision is above the view's, so that a client which watches from an older one starts again.
func Write(ctx context.Context, w io.Writer, view etcdstore.View) (revision int64, err error) {
	var kvs []etcdstore.KeyValue
	if err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		kvs = append(kvs, kv)
		return nil
	}); err != nil {
		return 0, err
	}
	slices.SortStableFunc(kvs, func(a, b etcdstore.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	folder, err := scratch.NewFolder("salvage")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	path := filepath.Join(folder.Path, "state.db")
	if revision, err = fill(ctx, path, kvs, view.Revision()); err != nil {
		return 0, err
	}
	if err := checkHolds(ctx, path, kvs); err != nil {
		return 0, err
	}
	built, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(w, built)
	return revision, errors.Join(err, built.Close())
}

// checkHolds reads a new database as any command would.
func checkHolds(ctx context.Context, path string, kvs []etcdstore.KeyValue) (err error) {
	missing := map[string][]byte{}
	for _, kv := range kvs {
		missing[kv.Key] = kv.Value
	}
	d, err := open(ctx, path, "the new database")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	view, err := d.View(ctx, 0)
	if err != nil {
		return err
	}
	err = view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if bytes.Equal(missing[kv.Key], kv.Value) {
			delete(missing, kv.Key)
		}
		return nil
	})
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("the new database lacks %d of its %d keys", len(missing), len(kvs))
	}
	return err
}

func fill(ctx context.Context, path string, kvs []etcdstore.KeyValue, atLeast int64) (revision int64, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return 0, err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)"}).String())
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return 0, err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // it fails after a commit
	const insert = `INSERT INTO kine VALUES (?, ?, ?, 0, ?, ?, ?, ?, NULL)`
	for _, kv := range kvs {
		// In kine no two keys share a revision.
		revision = max(revision+1, kv.ModRevision)
		created := kv.CreateRevision == kv.ModRevision
		if _, err := tx.ExecContext(ctx, insert, revision, kv.Key, created, kv.CreateRevision, 0, kv.Lease, kv.Value); err != nil {
			return 0, err
		}
	}
	revision = max(revision, atLeast) + 1
	if _, err := tx.ExecContext(ctx, insert, revision, compactionRow, true, 0, revision, 0, []byte{}); err != nil {
		return 0, err
	}
	return revision, tx.Commit()
}
