package source_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

const (
	encrypted = "../../../e2e/testdata/encrypted-1.34"
	secretKey = "/registry/secrets/shop/db-password"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, config source.Config) *source.Source {
	t.Helper()
	opened, err := source.Open(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { check(t, opened.Close()) })
	return opened
}

func reach(etcd *etcdtest.Etcd) etcdstore.Config {
	return etcdstore.Config{Endpoints: []string{etcd.Endpoint}, DialTimeout: etcdstore.DefaultCommandTimeout}
}

func TestASourceSaysWhatItCanDo(t *testing.T) {
	sqlite := filepath.Join(t.TempDir(), "state.db")
	kinetest.Create(t, sqlite).Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: "/registry/health", Value: []byte("{}")}})
	for name, c := range map[string]struct {
		config source.Config
		want   source.Abilities
	}{
		"live etcd":       {source.Config{Etcd: reach(etcdtest.Start(t, embedded.Options{}))}, source.Abilities{Live: true, Writable: true}},
		"a packed backup": {source.Config{File: encrypted + ".db.gz"}, source.Abilities{EtcdFile: true, Checksum: true}},
		"kine's SQLite":   {source.Config{File: sqlite}, source.Abilities{}},
	} {
		if got := open(t, c.config).Can(); got != c.want {
			t.Errorf("%s can %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	_, err := source.Open(t.Context(), source.Config{File: encrypted + ".db.gz", NeedLive: true})
	if _, ok := errors.AsType[*source.NotLiveError](err); !ok {
		t.Errorf("a file for live etcd: %v", err)
	}
	_, err = source.Open(t.Context(), source.Config{HostRoot: t.TempDir(), Etcd: etcdstore.Config{User: "root"}})
	if stray, ok := errors.AsType[*source.StrayCredentialError](err); !ok || stray.Setting != "user" {
		t.Errorf("a user without endpoints: %v", err)
	}
	if _, err = source.Open(t.Context(), source.Config{HostRoot: t.TempDir()}); !errors.Is(err, discover.ErrNotFound) {
		t.Errorf("no control plane: %v", err)
	}
}

func TestTheCipherFollowsTheStoreAndServesASourceBesideIt(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, encrypted+".db.gz")})
	live := open(t, source.Config{Etcd: reach(etcd), EncryptionConfigs: []string{encrypted + ".encryption.json"}})
	store, err := live.Store(t.Context(), 0)
	check(t, err)
	backup, err := open(t, source.Config{File: encrypted + ".db.gz", Beside: live}).Store(t.Context(), 0)
	check(t, err)
	kv, err := backup.Get(t.Context(), secretKey)
	check(t, err)
	value, err := backup.Read(t.Context(), *kv)
	check(t, err)

	_, err = etcd.Client.Compact(t.Context(), etcd.Put("/other", nil))
	check(t, err)
	store, err = store.At(t.Context(), 0)
	check(t, err)
	sealed, err := store.Seal(t.Context(), secretKey, value)
	check(t, err)
	if _, _, isEncrypted := registry.EncryptedWith(sealed); !isEncrypted {
		t.Error("the Secret was sealed in the clear")
	}
}
