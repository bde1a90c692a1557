package kine_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

// FuzzRead overwrites part of a database. Reading or salvaging it may fail, but must not crash, hang or change the file.
func FuzzRead(f *testing.F) {
	path := filepath.Join(f.TempDir(), "state.db")
	db := kinetest.Create(f, path)
	for version, key := range []string{"/a", "/b", "/a"} {
		db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, Value: []byte("value"), Version: int64(version + 1)}})
	}
	db.Close()
	intact, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(uint16(0), []byte{})
	f.Add(uint16(8180), []byte{0xff, 0xff})
	// This gives a row an ID that is out of order.
	f.Add(uint16(8148), []byte("0\x00\x00\x00 \x1f\xe8\x03\x03\x00\xef"))
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		content, path := bytes.Clone(intact), filepath.Join(t.TempDir(), "state.db")
		copy(content[int(at)%len(content):], damage)
		check(t, os.WriteFile(path, content, 0o600))
		if file, err := kine.Read(t.Context(), path, "state.db"); err == nil {
			if view, err := file.View(t.Context(), 0); err == nil {
				_ = view.Walk(t.Context(), etcdstore.Span{}, func(etcdstore.KeyValue) error { return nil })
				_ = view.History(t.Context(), etcdstore.Span{}, 0, func(etcdstore.Event) error { return nil })
			}
			check(t, file.Close())
		}
		_, _ = kine.Salvage(t.Context(), path)
		if files := folderContent(t, filepath.Dir(path)); len(files) != 1 || files["state.db"] != string(content) {
			t.Errorf("the folder has changed, and has %d files", len(files))
		}
	})
}
