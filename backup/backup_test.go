package backup

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

func FuzzEntriesSurviveExactly(f *testing.F) {
	f.Add("/registry/pods/a/b", []byte("k8s\x00\xff"), int64(0))
	f.Add("/not UTF-8 \xff\n", []byte{}, int64(1<<63-1))
	f.Add("<\u2028>", []byte("\n"), int64(-5))
	path := filepath.Join(f.TempDir(), "part")
	f.Fuzz(func(t *testing.T, key string, value []byte, lease int64) {
		key, value = "/"+key, append([]byte{}, value...)
		want := []Entry{{
			Action: Update, Key: key, UID: "u", Again: true,
			Before: &etcdstore.KeyValue{Key: key, Value: value, Lease: lease, CreateRevision: 1, ModRevision: 1 << 60, Version: 3},
			After:  &etcdstore.KeyValue{Key: key, Value: value, Lease: lease},
		}}
		sum, err := WritePart(durable.OS{}, path, Header{}, func(add func(Entry) error) error { return add(want[0]) })
		var got []Entry
		if err = errors.Join(err, ReadPart(path, sum, func(e Entry) { got = append(got, e) })); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzOnlyWholeEntriesAreRead(f *testing.F) {
	f.Add([]byte(`{"version":1}` + "\n" + `{"action":"delete","key":"/k","before":{"value":"eA==","lease":"0"}}`))
	f.Add([]byte(`{"version":1}` + "\n" + `{"action":"update","key":"/k"}`))
	f.Fuzz(func(t *testing.T, part []byte) {
		_ = parsePart(bytes.NewReader(part), func(e Entry) {
			if e.Key == "" || (e.Action != Create && e.Before == nil) || (e.Action != Delete && e.After == nil) {
				t.Fatalf("%+v", e)
			}
		})
	})
}

func TestANewerBackupIsNamedAsSuch(t *testing.T) {
	if err := parsePart(strings.NewReader(`{"version":2}`), nil); err == nil || !strings.Contains(err.Error(), "use a newer etcdrescue") {
		t.Fatal(err)
	}
}

type diskWithFree struct {
	durable.OS
	free int64
}

func (d diskWithFree) Free(string) (int64, error) { return d.free, nil }

func TestASnapshotLeavesEtcdItsNextWALFilesAndRoomToDefragment(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/large", make([]byte, room.Small))
	etcd.Save() // etcd commits the write to its file
	status, err := etcd.Live.Status(t.Context())
	must(t, err)
	// A sealed one shares this disk with its copy in TMPDIR.
	for files, recipients := range map[int64][]age.Recipient{1: nil, 2: {newIdentity(t).Recipient()}} {
		path := filepath.Join(t.TempDir(), "a.db")
		enough := files*status.Size + room.WALFiles + status.Size
		_, err = SaveSnapshot(t.Context(), diskWithFree{free: enough - 1}, etcd.Live, path, nil, recipients...)
		if files, _ := os.ReadDir(filepath.Dir(path)); !errors.Is(err, ErrNoRoom) || len(files) > 0 {
			t.Fatalf("error %v, files %v", err, files)
		}
		_, err = SaveSnapshot(t.Context(), diskWithFree{free: enough + 1<<20}, etcd.Live, path, nil, recipients...)
		must(t, err)
	}
}

func TestASealedSnapshotIsVerifiedBeforeItHasAName(t *testing.T) {
	whole, err := os.ReadFile(etcdtest.Gunzip(t, "../e2e/testdata/demo.db.gz"))
	must(t, err)
	dir, flipped := t.TempDir(), bytes.Clone(whole)
	flipped[len(flipped)-1]++
	t.Setenv("TMPDIR", dir)
	for want, content := range map[error][]byte{etcdstore.ErrTruncated: whole[:len(whole)-32], etcdstore.ErrChecksum: flipped} {
		_, err := CreateSnapshot(t.Context(), durable.OS{}, filepath.Join(dir, "a.db.age"), Draft{Write: func(w io.Writer, _ string) error {
			_, err := w.Write(content)
			return err
		}}, newIdentity(t).Recipient())
		if files, _ := os.ReadDir(dir); !errors.Is(err, want) || len(files) > 0 {
			t.Errorf("got %v, want %v; and it left %v", err, want, files)
		}
	}
}
