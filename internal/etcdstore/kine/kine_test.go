package kine_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folderContent(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	content := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
		content[entry.Name()] = string(data)
	}
	return content
}

func TestReadsHistoryAndWritesNothing(t *testing.T) {
	running := t.TempDir()
	db := kinetest.Create(t, filepath.Join(running, "state.db"))
	db.Exec(`INSERT INTO kine VALUES
		(1, 'compact_rev_key', 1, 0, 0, 3, 0, x'', NULL),
		(2, '/a', 1, 0, NULL, 0, 0, 'one', NULL),
		(3, '/b', 1, 0, 0, 2, 15, 'gone', NULL),
		(4, '/a', 0, 0, 2, 2, 0, 'two', 'one'),
		(5, '/b', 0, 1, 3, 3, 15, 'gone', 'gone'),
		(6, 'gap-6', 0, 1, NULL, NULL, NULL, NULL, NULL)`)
	first := etcdstore.KeyValue{Key: "/a", Value: []byte("one"), CreateRevision: 2, ModRevision: 2, Version: 1}
	second := etcdstore.KeyValue{Key: "/a", Value: []byte("two"), CreateRevision: 2, ModRevision: 4, Version: 2}
	leased := etcdstore.KeyValue{Key: "/b", Value: []byte("gone"), CreateRevision: 3, ModRevision: 3, Version: 1, Lease: 15}

	read := func(t *testing.T, dir string) {
		file, err := kine.Read(t.Context(), filepath.Join(dir, "state.db"), "state.db")
		check(t, err)
		for revision, want := range map[int64][]etcdstore.KeyValue{0: {second}, 6: {second}, 4: {second, leased}, 3: {first, leased}} {
			view, err := file.View(t.Context(), revision)
			check(t, err)
			var got []etcdstore.KeyValue
			check(t, view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
				got = append(got, kv)
				return nil
			}))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("at revision %d: %s", revision, diff)
			}
		}
		if _, err := file.View(t.Context(), 2); !errors.Is(err, etcdstore.ErrCompacted) {
			t.Errorf("below the compaction point: %v", err)
		}
	}
	readUntouched := func(t *testing.T, dir string) {
		before := folderContent(t, dir)
		read(t, dir)
		if !cmp.Equal(before, folderContent(t, dir)) {
			t.Error("the folder changed")
		}
	}
	t.Run("while a server has it", func(t *testing.T) { read(t, running) })
	t.Run("copied with its log", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "odd ?#% name")
		check(t, os.CopyFS(dir, os.DirFS(running)))
		readUntouched(t, dir)
	})
	db.Close()
	t.Run("after a clean stop", func(t *testing.T) { readUntouched(t, running) })
}

func TestNamesWhatItCannotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	db := kinetest.Create(t, path)
	db.Exec(`ALTER TABLE kine RENAME TO other`)
	db.Close()
	if _, err := kine.Read(t.Context(), path, "x"); !errors.Is(err, etcdstore.ErrNotSnapshot) {
		t.Errorf("another SQLite database: %v", err)
	}
	data, err := os.ReadFile(path)
	check(t, err)
	copy(data[100:], strings.Repeat("\xff", 100))
	check(t, os.WriteFile(path, data, 0o600))
	if _, err := kine.Read(t.Context(), path, "x"); !errors.Is(err, kine.ErrDamaged) {
		t.Errorf("a damaged page: %v", err)
	}
}
