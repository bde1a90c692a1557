// Package kinetest writes SQLite databases in kine's layout, and runs a real kine.
package kinetest

import (
	"database/sql"
	"testing"

	_ "modernc.org/sqlite" // the driver

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// DB is a database that is held open as a server would, with every row still in its write-ahead log.
type DB struct {
	db *sql.DB
	t  testing.TB
}

// Create makes a database at path, and closes it when the test ends.
func Create(t testing.TB, path string) *DB {
	t.Helper()
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=wal_autocheckpoint(0)&_pragma=synchronous(OFF)")
	if err != nil {
		t.Fatal(err)
	}
	d := &DB{db, t}
	t.Cleanup(d.Close)
	// Older releases declare the name as an integer, and store text in it.
	d.Exec(`CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name INTEGER, created INTEGER, deleted INTEGER,
		create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB)`)
	d.Exec(`CREATE INDEX kine_name_id_index ON kine (name, id)`)
	return d
}

// Checkpoint moves the write-ahead log of a stopped kine into its database.
func Checkpoint(t testing.TB, path string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	check(t, err)
	d := &DB{db, t}
	d.Exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	d.Close()
}

// Exec runs one statement.
func (d *DB) Exec(statement string, args ...any) {
	d.t.Helper()
	if _, err := d.db.ExecContext(d.t.Context(), statement, args...); err != nil {
		d.t.Fatal(err)
	}
}

// Add appends a row. As in kine, a deletion may carry the last value.
func (d *DB) Add(e etcdstore.Event) {
	d.t.Helper()
	created := e.Version == 1
	if created {
		e.CreateRevision = 0
	}
	d.Exec(`INSERT INTO kine VALUES (NULL, ?, ?, ?, ?, 0, ?, ?, NULL)`, e.Key, created, e.Deleted, e.CreateRevision, e.Lease, e.Value)
}

// Close moves the log into the database and removes it.
func (d *DB) Close() {
	if err := d.db.Close(); err != nil {
		d.t.Error(err)
	}
}
