package etcdstore_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

const fuzzPageSize = 4096

// fuzzDatabase has a branch, an overflow and free pages. Unlike etcd's own, its bytes are the same
// on every run, so that a failing input fails again.
func fuzzDatabase(f *testing.F) []byte {
	path := filepath.Join(f.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: fuzzPageSize, NoSync: true, NoFreelistSync: true})
	if err != nil {
		f.Fatal(err)
	}
	var size int64
	put := func(name string, key, value []byte) {
		err = errors.Join(err, db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte(name))
			if size = tx.Size(); err != nil {
				return err
			}
			return bucket.Put(key, value)
		}))
	}
	rowKey := func(revision int64) []byte {
		return append(binary.BigEndian.AppendUint64(nil, uint64(revision)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
	}
	for revision := int64(2); revision < 40; revision++ {
		key, kv := rowKey(revision), &mvccpb.KeyValue{Key: fmt.Appendf(nil, "/k/%d", revision%9)}
		if revision%5 == 0 {
			key = append(key, 't')
		} else {
			kv.CreateRevision, kv.ModRevision, kv.Version, kv.Value = revision, revision, 1, bytes.Repeat([]byte("v"), 100+5000*int(revision/39))
		}
		row, _ := proto.Marshal(kv)
		put("key", key, row)
	}
	put("meta", []byte("finishedCompactRev"), rowKey(3))
	put("alarm", []byte{1 << 3, 1, 2 << 3, 1}, nil)
	put("lease", []byte("12345678"), []byte{1 << 3, 1})
	err = errors.Join(err, db.Close())
	data, readErr := os.ReadFile(path)
	if err = errors.Join(err, readErr); err != nil {
		f.Fatal(err)
	}
	return data[:min(int(size)+2*fuzzPageSize, len(data))]
}

// fuzzDamage hands check a database that was overwritten in two places and cut short.
func fuzzDamage(f *testing.F, check func(t *testing.T, damaged []byte)) {
	database := fuzzDatabase(f)
	f.Add(uint8(0), uint16(0), []byte{}, uint8(0), uint16(0), []byte{}, uint16(0))
	for page := range uint8(len(database) / fuzzPageSize) {
		f.Add(page, uint16(10), []byte{0xff}, uint8(0), uint16(0), []byte{}, uint16(0))
		f.Add(page, uint16(24), []byte{page}, page, uint16(8), []byte{1}, uint16(0))
		f.Add(page, uint16(20), []byte{0xff, 0xff, 0xff, 0x7f}, uint8(1), uint16(16), []byte{0}, uint16(page)*1000)
	}
	f.Fuzz(func(t *testing.T, page1 uint8, offset1 uint16, patch1 []byte, page2 uint8, offset2 uint16, patch2 []byte, cut uint16) {
		damaged := slices.Clone(database)
		copy(damaged[(int(page1)*fuzzPageSize+int(offset1)%fuzzPageSize)%len(damaged):], patch1)
		copy(damaged[(int(page2)*fuzzPageSize+int(offset2)%fuzzPageSize)%len(damaged):], patch2)
		check(t, damaged[:len(damaged)-int(cut)%len(damaged)])
	})
}

func wantNamedDamage(t *testing.T, err error) {
	t.Helper()
	known := []error{etcdstore.ErrNotSnapshot, etcdstore.ErrTruncated, etcdstore.ErrDamaged}
	if !slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }) {
		t.Fatalf("the damage has no name: %v", err)
	}
}

// wantCoherent checks that a file's keys, read in each way, are what its history leaves.
func wantCoherent(t *testing.T, path string) error {
	file, err := etcdstore.OpenFile(t.Context(), path)
	if err != nil {
		return err
	}
	defer file.Close()
	view, err := file.View(t.Context(), 0)
	propertyCheck(t, err)
	last := map[string]etcdstore.Event{}
	for _, e := range propertyHistory(t, file) {
		last[e.Key] = e
	}
	previous := ""
	propertyCheck(t, view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		got, err := view.Get(t.Context(), kv.Key)
		if e, changed := last[kv.Key]; kv.Key <= previous || got == nil || got.ModRevision != kv.ModRevision || (changed && (e.Deleted || e.ModRevision != kv.ModRevision)) {
			t.Errorf("after %q comes %+v, where Get gives %+v and history %+v", previous, kv, got, e)
		}
		previous = kv.Key
		delete(last, kv.Key)
		return err
	}))
	for key, e := range last {
		if !e.Deleted {
			t.Errorf("%q is in the history and not in the view", key)
		}
	}
	return nil
}

func FuzzSnapshot(f *testing.F) {
	path := filepath.Join(f.TempDir(), "damaged.db")
	fuzzDamage(f, func(t *testing.T, damaged []byte) {
		propertyCheck(t, os.WriteFile(path, damaged, 0o600))
		if err := wantCoherent(t, path); err != nil {
			wantNamedDamage(t, err)
		}
	})
}

func FuzzSalvage(f *testing.F) {
	dir := f.TempDir()
	fuzzDamage(f, func(t *testing.T, damaged []byte) {
		path, _, err := salvageBytes(t, dir, damaged)
		if err == nil {
			propertyCheck(t, wantCoherent(t, path))
		} else if !strings.Contains(err.Error(), "no record in it is intact") {
			wantNamedDamage(t, err)
		}
	})
}

func FuzzPrefix(f *testing.F) {
	for _, prefix := range []string{"", "/a/", "/a\xff", "\xff\xff"} {
		f.Add(prefix, prefix+"\xff")
		f.Add(prefix, "/a0")
	}
	f.Fuzz(func(t *testing.T, prefix, key string) {
		if etcdstore.Prefix(prefix).Contains(key) != strings.HasPrefix(key, prefix) || etcdstore.Only(prefix).Contains(key) != (key == prefix) {
			t.Errorf("the spans of %q are wrong about %q", prefix, key)
		}
	})
}
