//go:build e2e

package etcdstore_test

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

func onEachKine(t *testing.T, test func(*testing.T, kinetest.Release)) {
	for _, release := range kinetest.Releases() {
		t.Run(string(release), func(t *testing.T) { test(t, release) })
	}
}

func TestOnKineTheContractHolds(t *testing.T) { onEachKine(t, testKineContract) }

func testKineContract(t *testing.T, release kinetest.Release) {
	server := release.Serve(t, "--compact-min-retain=0", "--compact-interval=0")
	live := etcdtest.Connect(t, server.Endpoint)
	// kine has made revision 2 itself, so its key takes the place of the first event.
	h := newContractHistory()
	h[0].Key, h[0].Value = "/registry/health", []byte(live.Dump()["/registry/health"])
	h[1].CreateRevision, h[1].Version = h[1].ModRevision, 1
	for _, e := range h[1:] {
		if e.Deleted {
			live.Delete(e.Key)
		} else {
			live.Put(e.Key, e.Value)
		}
	}
	_, err := live.Client.Compact(t.Context(), contractCompacted)
	propertyCheck(t, err)
	sources := map[string]etcdstore.Source{"socket": live.Live}
	if !kinetest.OnPostgres() {
		file, err := kine.Read(t.Context(), filepath.Join(server.Dir, "state.db"), "state.db")
		propertyCheck(t, err)
		defer func() { propertyCheck(t, file.Close()) }()
		sources["state.db"] = file
	}
	for name, source := range sources {
		t.Run(name+"/reads", func(t *testing.T) { h.checkReads(t, source) })
		t.Run(name+"/bounds", func(t *testing.T) { h.checkBounds(t, source) })
		t.Run(name+"/visitors", func(t *testing.T) { checkVisitors(t, source) })
		if status, err := source.Status(t.Context()); err != nil || !status.Kine || status.Compacted != contractCompacted || status.NoQuorum || status.Size <= 0 {
			t.Errorf("%s has the status %+v, %v", name, status, err)
		}
	}

	stream, err := live.Live.Snapshot(t.Context())
	propertyCheck(t, err)
	data, err := io.ReadAll(stream)
	path := filepath.Join(t.TempDir(), "snapshot.db")
	propertyCheck(t, errors.Join(err, stream.Close(), os.WriteFile(path, data, 0o600)))
	want := live.Dump()
	maps.DeleteFunc(want, func(key, _ string) bool { return etcdstore.IsKineBookkeeping(key) })
	if release == kinetest.BeforeRanges {
		want["unprefixed"] = "x" // it lies in no folder
	}
	if got := etcdtest.Start(t, embedded.Options{Snapshot: path}).Dump(); !maps.Equal(got, want) {
		t.Errorf("etcd has %d keys from the snapshot, and kine %d", len(got), len(want))
	}
}

func TestOnKineEveryWriteIsGuarded(t *testing.T) { onEachKine(t, testKineGuards) }

func testKineGuards(t *testing.T, release kinetest.Release) {
	live := etcdtest.Connect(t, release.Serve(t).Endpoint)
	a, b := live.Put("/a", []byte("a")), live.Put("/b", []byte("b"))
	put := func(key string, revision int64) etcdstore.Write {
		return etcdstore.Write{Guard: etcdstore.Guard{Key: key, ModRevision: revision}, Value: []byte("new")}
	}
	remove := func(key string, revision int64) etcdstore.Write {
		return etcdstore.Write{Guard: etcdstore.Guard{Key: key, ModRevision: revision}, Delete: true}
	}
	huge := put("/huge", 0)
	huge.Value = []byte(strings.Repeat("x", 3<<20))
	before := live.Dump()
	for name, refused := range map[string]struct {
		writes []etcdstore.Write
		guards []etcdstore.Guard
		want   error
	}{
		"create over a key":      {[]etcdstore.Write{put("/a", 0)}, nil, etcdstore.ErrMismatch},
		"stale update":           {[]etcdstore.Write{put("/a", b)}, nil, etcdstore.ErrMismatch},
		"stale delete":           {[]etcdstore.Write{remove("/a", b)}, nil, etcdstore.ErrMismatch},
		"a key in another case":  {[]etcdstore.Write{remove("/A", b)}, nil, etcdstore.ErrMismatch},
		"delete of an unknown":   {[]etcdstore.Write{remove("/never", a)}, nil, etcdstore.ErrMismatch},
		"another key has moved":  {[]etcdstore.Write{put("/a", a)}, []etcdstore.Guard{{Key: "/b", ModRevision: a}}, etcdstore.ErrMismatch},
		"delete with no compare": {[]etcdstore.Write{remove("/a", 0)}, nil, etcdstore.ErrRejected},
		"two keys":               {[]etcdstore.Write{put("/a", a), put("/b", b)}, nil, etcdstore.ErrRejected},
		"too large":              {[]etcdstore.Write{huge}, nil, etcdstore.ErrRejected},
	} {
		_, err := live.Live.Commit(t.Context(), etcdstore.Txn{Writes: refused.writes, Guards: refused.guards})
		if !errors.Is(err, refused.want) || !maps.Equal(before, live.Dump()) {
			t.Fatalf("%s gives %v, want %v and no change", name, err, refused.want)
		}
	}
	for size, want := range map[int]bool{1 << 20: true, len(huge.Value): false} {
		if fits, err := live.Live.CanPut(t.Context(), huge.Key, size); fits != want || err != nil {
			t.Errorf("%d bytes fit: %t, %v", size, fits, err)
		}
	}
}

func TestOnKineWithoutRangesOnlyItsOwnFileIsRead(t *testing.T) {
	server := kinetest.BeforeRanges.Serve(t)
	dial := func(database string) error {
		live, err := etcdstore.Dial(t.Context(), etcdstore.Config{
			Endpoints: []string{server.Endpoint}, DialTimeout: etcdstore.DefaultCommandTimeout, KineDatabase: kine.Behind(database),
		})
		if err == nil {
			propertyCheck(t, live.Close())
		}
		return err
	}
	if kinetest.OnPostgres() {
		if err := dial(""); !errors.Is(err, etcdstore.ErrKine) || !strings.Contains(err.Error(), "was not found") {
			t.Fatalf("with no file: %v", err)
		}
		return
	}
	other := kinetest.BeforeRanges.Serve(t)
	own, twin := etcdtest.Connect(t, server.Endpoint), etcdtest.Connect(t, other.Endpoint)
	refuses := func(database, says string) {
		t.Helper()
		if err := dial(database); !errors.Is(err, etcdstore.ErrKine) || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
	refuses(filepath.Join(server.Dir, "gone.db"), "was not found")
	own.Put("/a", []byte("own"))
	refuses(filepath.Join(other.Dir, "state.db"), "the file is at revision 2, and kine at 3")
	twin.Put("/a", []byte("twin"))
	refuses(filepath.Join(other.Dir, "state.db"), "they differ in /a")
	propertyCheck(t, dial(filepath.Join(server.Dir, "state.db")))
}
