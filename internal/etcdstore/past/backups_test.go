package past_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestOnlyTheBackupsThatAQuestionNeedsAreOpened(t *testing.T) {
	t.Parallel()
	w, dir := newWorkload(t, 104, 1, 0), t.TempDir()
	m := w.members[0]
	var paths []string
	var revisions []int64
	for i := range 12 {
		w.write(20)
		w.forget(m)
		w.write(10)
		w.renew()
		w.catchUp(m)
		paths, revisions = append(paths, m.Save(filepath.Join(dir, fmt.Sprintf("%02d", i)))), append(revisions, w.newest)
		// One that is opened gives itself away by a note.
		rewrite(t, paths[i], func(data []byte) []byte {
			if i < 3 {
				data[len(data)-1] ^= 1
			}
			return packtest.Gzip(t, data)
		})
	}
	w.write(20)
	w.renew()
	w.forget(m)
	setTimes := func(order func(i int) int) {
		for i, path := range paths {
			must(t, os.Chtimes(path, time.Time{}, time.Unix(int64(1e9+order(i)), 0)))
		}
	}
	setTimes(func(i int) int { return i })

	for _, i := range []int{11, 8} {
		p := open(t, m.Live, dir)
		view, err := p.View(t.Context(), revisions[i]-1)
		must(t, err)
		w.checkView(t, view)
		if diff := cmp.Diff([]past.Origin{{Kind: past.Backup, Path: paths[i]}}, p.Used()); diff != "" || len(p.Notes()) > 0 {
			t.Errorf("notes: %v; used:\n%s", p.Notes(), diff)
		}
	}

	p := open(t, m.Live, dir)
	if _, err := p.View(t.Context(), revisions[1]); !errors.Is(err, past.ErrGap) {
		t.Errorf("a backup with a wrong checksum gives %v", err)
	}
	wantNote(t, p, true, "the checksum is wrong")
	// Deletions between two backups are found by comparing them.
	var found []string
	gaps, err := p.Changes(t.Context(), past.Query{After: revisions[10], AcrossGaps: true}, func(c past.Change) error {
		if c.Deleted {
			found = append(found, c.Key)
		}
		return nil
	})
	if err != nil || len(gaps) != 2 {
		t.Errorf("the gaps are %v, %v", gaps, err)
	}
	for key := range w.at(revisions[10]) {
		if _, remains := w.at(w.newest)[key]; !remains && !slices.Contains(found, key) {
			t.Errorf("the deletion of %s was not found", key)
		}
	}
	w.checkHonest(t, p)

	// Copying a folder may leave its files with any times.
	setTimes(func(i int) int { return i * 5 % 12 })
	for i := 3; i < len(paths); i++ {
		view, err := open(t, m.Live, dir).View(t.Context(), revisions[i])
		must(t, err)
		w.checkView(t, view)
	}
}

func TestAnArchiveOfADataFolderIsReadWithItsWAL(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 105, 1, 10)
	m := w.members[0]
	w.write(200)
	w.forget(m)
	m.Stop()
	files := packtest.Files{}
	must(t, fs.WalkDir(os.DirFS(m.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files["var/lib/etcd/"+name], err = os.ReadFile(filepath.Join(m.Dir, name))
		}
		return err
	}))
	path := filepath.Join(t.TempDir(), "etcd.tar.gz")
	must(t, os.WriteFile(path, packtest.Gzip(t, packtest.Tar(t, files)), 0o600))
	w.checkExact(t, open(t, nil, path), 1)

	delete(files, "var/lib/etcd/member/snap/db")
	must(t, os.WriteFile(path, packtest.Zip(t, files), 0o600))
	w.checkExact(t, open(t, nil, path), 1)
}

func TestAPathThatHoldsNothingIsAnError(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "README"), []byte("no backup"), 0o600))
	for path, want := range map[string]string{dir: "holds no backup and no WAL", filepath.Join(dir, "absent"): "no such file"} {
		if _, err := past.Open(t.Context(), past.Options{From: []string{path}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", path, err)
		}
		if _, err := past.Open(t.Context(), past.Options{Found: []string{path}}); err != nil {
			t.Errorf("%s, found unaided, gives %v", path, err)
		}
	}
}

// writeDelta saves a real watch's events as etcd-backup-restore does.
func writeDelta(t *testing.T, client *clientv3.Client, dir string, after, until int64) string {
	type timed struct {
		EtcdEvent *clientv3.Event `json:"etcdEvent"`
		Time      time.Time       `json:"time"`
	}
	var events []timed
	for reply := range client.Watch(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
		for _, e := range reply.Events {
			events = append(events, timed{e, time.Now()})
		}
		if must(t, reply.Err()); events[len(events)-1].EtcdEvent.Kv.ModRevision == until {
			break
		}
	}
	data, err := json.Marshal(events)
	must(t, err)
	sum := sha256.Sum256(data)
	path := filepath.Join(dir, fmt.Sprintf("Incr-%08d-%08d-%d.gz", after+1, until, time.Now().Unix()))
	must(t, os.WriteFile(path, packtest.Gzip(t, append(data, sum[:]...)), 0o600))
	return path
}

func TestGardenersDeltasContinueItsFullSnapshot(t *testing.T) {
	t.Parallel()
	w, dir := newWorkload(t, 106, 1, 20), t.TempDir()
	m := w.members[0]
	w.write(50)
	w.renew()
	w.forget(m)
	first := w.newest
	m.Save(filepath.Join(dir, fmt.Sprintf("Full-00000000-%08d-1", first)))
	var deltas []string
	ends := []int64{first}
	for i := range 3 {
		w.write(25)
		w.renew()
		w.write(25)
		if i == 2 {
			w.renew()
		}
		w.catchUp(m)
		deltas, ends = append(deltas, writeDelta(t, m.Client, dir, ends[i], w.newest)), append(ends, w.newest)
	}
	w.forget(m)
	for _, p := range []*past.Past{open(t, nil, dir), open(t, m.Live, dir)} {
		w.checkExact(t, p, first)
		if oldest, err := p.Oldest(t.Context()); oldest != first || err != nil {
			t.Errorf("the oldest revision is %d, %v; want %d", oldest, err, first)
		}
	}

	must(t, os.WriteFile(deltas[1], packtest.Gzip(t, []byte(`[{"etcdEvent":{}}]`)), 0o600))
	p := open(t, m.Live, dir)
	if got := w.checkHonest(t, p); !slices.Contains(got.gaps, past.Gap{After: ends[1], Until: ends[2]}) {
		t.Errorf("the gaps are %v", got.gaps)
	}
	wantNote(t, p, true, "the checksum is wrong")
}
