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
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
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
