// Package etcdtest gives a test a real etcd of its own.
package etcdtest

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"
	"unicode"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
)

// Etcd is a running etcd. Its methods fail the test on any error.
type Etcd struct {
	Endpoint string
	// Live is the connection under test.
	Live *etcdstore.Live
	// Client is etcd's own client, to set up and to check with.
	Client *clientv3.Client
	t      testing.TB
}

// Start runs etcd until the test ends.
func Start(t testing.TB, options embedded.Options) *Etcd {
	t.Helper()
	server, err := embedded.Start(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	return Connect(t, server.Endpoint())
}

// Connect is [Start] for a server that is already running, be it etcd or kine.
func Connect(t testing.TB, endpoint string) *Etcd {
	t.Helper()
	var err error
	e := &Etcd{Endpoint: endpoint, t: t}
	e.Client, err = clientv3.New(clientv3.Config{Endpoints: []string{e.Endpoint}, Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { _ = e.Client.Close() })
	e.Live, err = etcdstore.Dial(t.Context(), etcdstore.Config{
		Endpoints: []string{e.Endpoint}, DialTimeout: etcdstore.DefaultCommandTimeout, KineDatabase: kine.Behind(""),
	})
	check(t, err)
	t.Cleanup(func() { _ = e.Live.Close() })
	return e
}

// Put returns the revision that it made.
func (e *Etcd) Put(key string, value []byte) int64 {
	e.t.Helper()
	if e.Live.IsKine() {
		return e.putGuarded(key, value)
	}
	reply, err := e.Client.Put(e.t.Context(), key, string(value))
	check(e.t, err)
	return reply.Header.Revision
}

// putGuarded is for kine, whose older releases take a plain put over an existing key, and do not write it.
func (e *Etcd) putGuarded(key string, value []byte) int64 {
	found, err := e.Client.Get(e.t.Context(), key)
	check(e.t, err)
	write := etcdstore.Write{Guard: etcdstore.Guard{Key: key}, Value: value}
	if len(found.Kvs) > 0 {
		write.ModRevision = found.Kvs[0].ModRevision
	}
	revision, err := e.Live.Commit(e.t.Context(), etcdstore.Txn{Writes: []etcdstore.Write{write}})
	check(e.t, err)
	return revision
}

// Delete returns the revision that it made.
func (e *Etcd) Delete(key string) int64 {
	e.t.Helper()
	if e.Live.IsKine() {
		return e.deleteGuarded(key)
	}
	reply, err := e.Client.Delete(e.t.Context(), key)
	check(e.t, err)
	return reply.Header.Revision
}

func (e *Etcd) deleteGuarded(key string) int64 {
	found, err := e.Client.Get(e.t.Context(), key)
	check(e.t, err)
	if len(found.Kvs) == 0 {
		return found.Header.Revision
	}
	reply, err := e.Client.Txn(e.t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", found.Kvs[0].ModRevision)).
		Then(clientv3.OpDelete(key)).Else(clientv3.OpGet(key)).Commit()
	check(e.t, err)
	return reply.Header.Revision
}

// Dump is every key with its value.
func (e *Etcd) Dump() map[string]string {
	e.t.Helper()
	from, to := "\x00", "\x00"
	if e.Live.IsKine() {
		from, to = "\x01", string(unicode.MaxRune)
	}
	reply, err := e.Client.Get(e.t.Context(), from, clientv3.WithRange(to))
	check(e.t, err)
	// An old kine lists only folders, and always has a key in this one.
	if len(reply.Kvs) == 0 && e.Live.IsKine() {
		reply, err = e.Client.Get(e.t.Context(), "/", clientv3.WithPrefix())
		check(e.t, err)
	}
	values := make(map[string]string, len(reply.Kvs))
	for _, kv := range reply.Kvs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

// Save writes a snapshot to a temporary file, and returns its path.
func (e *Etcd) Save() string {
	e.t.Helper()
	stream, err := e.Client.Snapshot(e.t.Context())
	check(e.t, err)
	defer func() { _ = stream.Close() }()
	return writeTemp(e.t, stream)
}

// Gunzip unpacks a fixture to a temporary file, and returns its path.
func Gunzip(t testing.TB, path string) string {
	t.Helper()
	packed, err := os.ReadFile(path)
	check(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	check(t, err)
	return writeTemp(t, reader)
}

// Open opens a snapshot until the test ends.
func Open(t testing.TB, path string) *etcdstore.File {
	t.Helper()
	file, err := etcdstore.OpenFile(t.Context(), path)
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	return file
}

func writeTemp(t testing.TB, content io.Reader) string {
	t.Helper()
	data, err := io.ReadAll(content)
	check(t, err)
	path := filepath.Join(t.TempDir(), "snapshot.db")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
