package past_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
)

func wantNote(t *testing.T, p *past.Past, leftOut bool, text string) {
	t.Helper()
	if !slices.ContainsFunc(p.Notes(), func(n past.Note) bool { return n.LeftOut == leftOut && strings.Contains(n.String(), text) }) {
		t.Errorf("no note says %q: %v", text, p.Notes())
	}
}

func rewrite(t *testing.T, path string, change func(data []byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, change(data), 0o600))
}

func TestADamagedWALGivesWhatIsSoundAndSaysWhatIsNot(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 100, 1, 0)
	m := w.members[0]
	w.write(250)
	w.change("/middle", []byte("yyyy"))
	w.write(250)
	// The last record is long enough to span a sector, which is how etcd tells a torn write.
	_, err := m.Client.Put(t.Context(), "/last", strings.Repeat("z", 2000))
	must(t, err)
	w.forget(m)
	m.Stop()
	head, err := etcdstore.OpenFile(t.Context(), filepath.Join(m.Dir, "member", "snap", "db"))
	must(t, err)
	t.Cleanup(func() { must(t, head.Close()) })
	// The last put may have ended its file.
	lastPut := func(files []string) string {
		for i, path := range slices.Backward(files) {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("zzzz")) {
				for _, later := range files[i+1:] {
					must(t, os.Remove(later))
				}
				return path
			}
		}
		return ""
	}

	for name, c := range map[string]struct {
		damage func(t *testing.T, files []string)
		note   string
		// lost is the most revisions that may be missing.
		lost int64
	}{
		"a tail of zeros": {func(t *testing.T, files []string) {
			rewrite(t, lastPut(files), func(data []byte) []byte {
				clear(data[bytes.Index(data, []byte("zzzz"))+100:])
				return data
			})
		}, "ends in a torn record", 2},
		"a tail that is cut off": {func(t *testing.T, files []string) {
			rewrite(t, lastPut(files), func(data []byte) []byte { return data[:bytes.Index(data, []byte("zzzz"))+100] })
		}, "ends in a torn record", 2},
		"a flipped bit": {func(t *testing.T, files []string) {
			for _, path := range files {
				rewrite(t, path, func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("yyyy"), []byte("yxyy")) })
			}
		}, "bad CRC", 20},
		"a sector of zeros": {func(t *testing.T, files []string) {
			rewrite(t, files[3], func(data []byte) []byte {
				clear(data[8192:][:512])
				return data
			})
		}, ".wal", 60},
		"a missing file": {func(t *testing.T, files []string) { must(t, os.Remove(files[3])) }, "a file is missing between", 100},
		"an empty file":  {func(t *testing.T, files []string) { must(t, os.Truncate(files[3], 0)) }, "the file is empty", 100},
		"a file of text": {func(t *testing.T, files []string) {
			rewrite(t, files[3], func([]byte) []byte { return []byte("this is no log") })
		}, "is damaged at byte 0", 100},
	} {
		t.Run(name, func(t *testing.T) {
			dir, files := m.CopyWAL(0)
			c.damage(t, files)
			p := open(t, head, dir)
			got := w.checkHonest(t, p)
			wantNote(t, p, false, c.note)
			if len(got.gaps) != 1 || got.gaps[0].Until-got.gaps[0].After > c.lost {
				t.Fatalf("the gaps are %v, want one of at most %d revisions; notes: %v", got.gaps, c.lost, p.Notes())
			}
			view, err := p.View(t.Context(), got.gaps[0].After)
			must(t, err)
			w.checkView(t, view)
			if inGap := got.gaps[0].After + 1; inGap < w.newest {
				if _, err := p.View(t.Context(), inGap); !errors.Is(err, past.ErrGap) || !errors.Is(err, etcdstore.ErrCompacted) {
					t.Errorf("a view in the gap gives %v", err)
				}
			}
		})
	}
}

func TestAnotherClusterIsLeftOut(t *testing.T) {
	t.Parallel()
	ours, theirs := newWorkload(t, 101, 1, 0), newWorkload(t, 102, 1, 0)
	backups := t.TempDir()
	ours.write(150)
	ours.members[0].Save(filepath.Join(backups, "ours.db"))
	ours.catchUp(ours.members[0])
	based := ours.newest
	ours.write(250)
	ours.forget(ours.members[0])
	theirs.write(100)
	theirs.members[0].Save(filepath.Join(backups, "theirs.db"))
	theirs.write(200)
	ourWAL, ourFiles := ours.members[0].CopyWAL(1)

	for name, head := range map[string]etcdstore.Source{"live": ours.members[0].Live, "file": openFile(t, ours.members[0].Save(filepath.Join(t.TempDir(), "head.db")))} {
		t.Run(name, func(t *testing.T) {
			for purged := range 2 {
				theirWAL, _ := theirs.members[0].CopyWAL(purged)
				p := open(t, head, theirWAL, ourWAL, backups)
				ours.checkExact(t, p, based)
				ours.checkHonest(t, p)
				wantNote(t, p, true, theirWAL+" is left out: it is of another cluster")
				wantNote(t, p, true, "theirs.db is left out: it is of another cluster")
			}
		})
	}
	t.Run("a WAL alone", func(t *testing.T) {
		p := open(t, nil, ourWAL, backups)
		ours.checkHonest(t, p)
		wantNote(t, p, true, "theirs.db is left out: it is of another cluster")
	})
	t.Run("one file of theirs among ours", func(t *testing.T) {
		rewrite(t, ourFiles[2], func([]byte) []byte {
			data, err := os.ReadFile(theirs.members[0].WALFiles()[3])
			must(t, err)
			return data
		})
		p := open(t, ours.members[0].Live, ourWAL)
		ours.checkHonest(t, p)
		wantNote(t, p, false, "of another cluster than the files before it")
	})
}

// A restore keeps the cluster's ID here, and without a bump it uses the same revisions again for other changes.
func TestWhatARestoreAbandonedIsLeftOut(t *testing.T) {
	t.Parallel()
	for name, bump := range map[string]uint64{"no bump": 0, "bump": 1_000_000} {
		t.Run(name, func(t *testing.T) {
			w, backups := newWorkload(t, 103, 1, 0), t.TempDir()
			old := w.members[0]
			w.write(100)
			restoredFrom := old.Save(filepath.Join(backups, "restored.db"))
			w.catchUp(old)
			shared := *w.truth
			w.write(150)
			old.Save(filepath.Join(backups, "abandoned.db"))
			w.catchUp(old)
			old.Stop()
			w.checkExact(t, open(t, nil, old.Dir), 1)

			m := old.Restored(restoredFrom, bump)
			w.members[0], w.events, w.newest = m, slices.Clone(shared.events), shared.newest+int64(bump)
			clear(w.seen)
			w.write(200)
			w.forget(m)
			p := open(t, m.Live, old.Dir, m.Dir, backups)
			got := w.checkHonest(t, p)
			wantNote(t, p, true, filepath.Join(old.Dir, "member", "wal")+" is left out: it is of another cluster, or of this one before a restore")
			wantNote(t, p, true, "abandoned.db is left out")
			if got.proved < len(w.events)*3/4 {
				t.Errorf("of %d changes: %+v", len(w.events), got)
			}
		})
	}
}

func openFile(t *testing.T, path string) *etcdstore.File {
	t.Helper()
	file, err := etcdstore.OpenFile(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}
