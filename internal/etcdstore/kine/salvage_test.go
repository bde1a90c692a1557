package kine_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

const pageSize = 4096

// churn has SQLite write a database with branches, overflow pages, and free pages that still hold keys which were deleted and compacted.
func churn(t *testing.T, path string) (*kinetest.DB, map[string]string) {
	db, random, want := kinetest.Create(t, path), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	db.Exec(`CREATE INDEX kine_name_index ON kine (name)`)
	db.Exec(`INSERT INTO kine (name, created, prev_revision) VALUES ('compact_rev_key', 1, 0)`)
	for n := range 40 {
		db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: fmt.Sprint("/long-gone/", n), Value: bytes.Repeat([]byte("g"), 900), Version: 1}})
	}
	for n := range 120 {
		key := fmt.Sprint("/key/", random.IntN(50))
		if _, exists := want[key]; exists && random.IntN(4) == 0 {
			db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key}, Deleted: true})
			delete(want, key)
			continue
		}
		want[key] = fmt.Sprint(n, string(bytes.Repeat([]byte("v"), []int{10, 700, 700, 700, 9000}[random.IntN(5)])))
		db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, Value: []byte(want[key]), Version: 1}})
	}
	db.Exec(`DELETE FROM kine WHERE name LIKE '/long-gone/%'`)
	return db, want
}

func contentOf(t *testing.T, view etcdstore.View) map[string]string {
	content := map[string]string{}
	check(t, view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		content[kv.Key] = string(kv.Value)
		return nil
	}))
	return content
}

// wrongKeys are those that a salvage has otherwise than they were, and does not list.
func wrongKeys(t *testing.T, remains *kine.Remains, want map[string]string) (wrong []string) {
	got := contentOf(t, remains.View)
	for _, content := range []map[string]string{got, want} {
		for key := range content {
			listed := slices.Contains(remains.Lost, key) || slices.ContainsFunc(remains.Report.Doubtful, func(d etcdstore.Doubtful) bool { return d.Key == key })
			if got[key] != want[key] && !listed {
				wrong = append(wrong, key)
			}
		}
	}
	return wrong
}

func TestSalvageAccountsForEveryPage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	db, want := churn(t, path)
	db.Close()
	sound, err := os.ReadFile(path)
	check(t, err)
	if !bytes.Contains(sound, []byte("/long-gone/")) {
		t.Fatal("no free page has an old row")
	}
	costly := 0
	for page := range len(sound) / pageSize {
		damaged := bytes.Clone(sound)
		clear(damaged[page*pageSize:][:pageSize])
		check(t, os.WriteFile(path, damaged, 0o600))
		remains, err := kine.Salvage(t.Context(), path)
		check(t, err)
		if wrong := wrongKeys(t, remains, want); len(wrong) > 0 || len(remains.Report.Gaps) > 0 || remains.Report.Keys < len(want)*3/4 {
			t.Errorf("without page %d, %v are wrong and not listed: %+v", page+1, wrong, remains.Report)
		}
		if !remains.Whole {
			costly++
		}
		if kine.HasLostItsHeader(t.Context(), path) != (page == 0) {
			t.Errorf("without page %d, the header is misjudged", page+1)
		}
	}
	if costly == 0 {
		t.Error("no page held a key's newest value")
	}

	check(t, os.WriteFile(path, sound[:len(sound)/2], 0o600))
	if remains, err := kine.Salvage(t.Context(), path); err != nil || remains.Whole || len(remains.Report.Gaps) == 0 || remains.Report.Keys == 0 {
		t.Errorf("half of it gives %+v, %v", remains, err)
	}
	check(t, os.WriteFile(path, make([]byte, len(sound)), 0o600))
	if _, err := kine.Salvage(t.Context(), path); !errors.Is(err, etcdstore.ErrNothingIntact) {
		t.Errorf("zeros give %v", err)
	}
}

func TestSalvageReadsTheLogAndWritesADatabase(t *testing.T) {
	running, copied := t.TempDir(), t.TempDir()
	_, want := churn(t, filepath.Join(running, "state.db"))
	check(t, os.CopyFS(copied, os.DirFS(running)))
	path, before := filepath.Join(copied, "state.db"), folderContent(t, copied)
	remains, err := kine.Salvage(t.Context(), path)
	check(t, err)
	if !remains.Whole || len(remains.Report.Damage) > 0 || !cmp.Equal(before, folderContent(t, copied)) {
		t.Errorf("a sound database gives %+v, or was changed", remains.Report)
	}

	var written bytes.Buffer
	revision, err := kine.Write(t.Context(), &written, remains.View)
	check(t, err)
	rewritten := filepath.Join(t.TempDir(), "new.db")
	check(t, os.WriteFile(rewritten, written.Bytes(), 0o600))
	file, err := kine.Read(t.Context(), rewritten, rewritten)
	check(t, err)
	defer func() { check(t, file.Close()) }()
	view, err := file.View(t.Context(), 0)
	check(t, err)
	if diff := cmp.Diff(want, contentOf(t, view)); diff != "" || view.Revision() != revision || revision <= remains.Report.Revision {
		t.Errorf("at revision %d: %s", revision, diff)
	}

	// SQLite itself drops all that follows a bad frame, and says nothing.
	log := []byte(before["state.db-wal"])
	log[len(log)/2] ^= 1
	check(t, os.WriteFile(path+"-wal", log, 0o600))
	if remains, err := kine.Salvage(t.Context(), path); err != nil || remains.Whole || len(remains.Report.Gaps) == 0 {
		t.Errorf("a damaged log gives %+v, %v", remains, err)
	}
}
