//go:build linux

package main

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// The base is a real cluster with a few incidents, which a scan must still find.
const (
	baseSnapshot = "e2e/testdata/demo.db.gz"
	baseFindings = "e2e/testdata/demo.expected.json"
)

// database is a snapshot of the base with a healthy cluster added to it.
type database struct {
	path string
	pods int
	// base is the last revision before the additions.
	base int64
}

func (b *bench) database(ctx context.Context, pods int) (database, error) {
	return b.generate(ctx, "pods", pods, database.populate)
}

// generate adds to the base what populate writes, unless an earlier run has left that file.
func (b *bench) generate(ctx context.Context, name string, pods int, populate func(database, *history, time.Time)) (database, error) {
	db := database{path: filepath.Join(b.dir, fmt.Sprintf("%s-%d.db", name, pods)), pods: pods}
	draft := db.path + ".draft"
	defer func() { _ = os.Remove(draft) }()
	if err := unpackBase(draft); err != nil {
		return db, err
	}
	heartbeat, err := db.readBase(ctx, draft)
	if err != nil {
		return db, err
	}
	if _, err := os.Stat(db.path); !errors.Is(err, fs.ErrNotExist) {
		return db, err
	}
	fmt.Fprintln(os.Stderr, "generating", db.path)
	grown, err := bolt.Open(draft, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, InitialMmapSize: 8 << 30})
	if err != nil {
		return db, err
	}
	h := &history{ctx: ctx, db: grown, revision: db.base}
	populate(db, h, heartbeat)
	h.flush()
	if err := errors.Join(h.err, grown.Close()); err != nil {
		return db, err
	}
	if err := seal(draft, h.size); err != nil {
		return db, err
	}
	return db, os.Rename(draft, db.path)
}

// unpackBase writes the demo's database, without the checksum that ends a snapshot.
func unpackBase(to string) error {
	packed, err := os.Open(baseSnapshot)
	if err != nil {
		return fmt.Errorf("%w: run this from the top of the tree", err)
	}
	defer func() { _ = packed.Close() }()
	unpacked, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(unpacked)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data[:len(data)-sha256.Size], 0o600)
}

func (db *database) readBase(ctx context.Context, path string) (heartbeat time.Time, _ error) {
	file, err := etcdstore.OpenFile(ctx, path)
	if err != nil {
		return heartbeat, err
	}
	defer func() { _ = file.Close() }()
	store, err := registry.Open(ctx, file, registry.Options{})
	if err != nil {
		return heartbeat, err
	}
	index, err := cluster.Load(ctx, store)
	if err != nil {
		return heartbeat, err
	}
	db.base = store.Revision()
	return index.Clock.Heartbeat, nil
}

// seal cuts off the room that bbolt reserved and adds the checksum, as saving a snapshot does.
func seal(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if _, err = io.CopyN(sum, file, size); err == nil {
		_, err = file.Write(sum.Sum(nil))
	}
	return errors.Join(err, file.Truncate(size+sha256.Size), file.Sync(), file.Close())
}

type object interface {
	metav1.Object
	Marshal() ([]byte, error)
}

func keyOf(segment string, o object) string {
	return path.Join(registry.DefaultPrefix, segment, o.GetNamespace(), o.GetName())
}

func encode(apiVersion, kind string, o object) ([]byte, error) {
	raw, err := o.Marshal()
	if err != nil {
		return nil, err
	}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}).Marshal()
	return append([]byte("k8s\x00"), envelope...), err
}

// history appends revisions to a database as etcd would, and remembers its first failure.
type history struct {
	ctx      context.Context
	db       *bolt.DB
	revision int64
	// last is the latest put. A key is only ever updated straight after it was created.
	last    *mvccpb.KeyValue
	pending [][2][]byte
	size    int64
	err     error
}

func (h *history) put(segment, apiVersion, kind string, o object) {
	value, err := encode(apiVersion, kind, o)
	h.err = errors.Join(h.err, err)
	h.putValue(keyOf(segment, o), value)
}

func (h *history) putValue(key string, value []byte) {
	kv := &mvccpb.KeyValue{Key: []byte(key), Value: value, CreateRevision: h.revision + 1, ModRevision: h.revision + 1, Version: 1}
	if string(h.last.GetKey()) == string(kv.Key) {
		kv.CreateRevision, kv.Version = h.last.CreateRevision, h.last.Version+1
	}
	h.last = kv
	h.add(kv, "")
}

func (h *history) remove(key string) { h.add(&mvccpb.KeyValue{Key: []byte(key)}, "t") }

func (h *history) add(kv *mvccpb.KeyValue, mark string) {
	h.revision++
	row, err := proto.Marshal(kv)
	h.err = errors.Join(h.err, err)
	at := append(binary.BigEndian.AppendUint64(nil, uint64(h.revision)), "_\x00\x00\x00\x00\x00\x00\x00\x00"+mark...)
	if h.pending = append(h.pending, [2][]byte{at, row}); len(h.pending) == 5000 {
		h.flush()
	}
}

func (h *history) flush() {
	write := func(tx *bolt.Tx) error {
		rows := tx.Bucket([]byte("key"))
		rows.FillPercent = 0.9 // etcd's own, for appends
		for _, row := range h.pending {
			if err := rows.Put(row[0], row[1]); err != nil {
				return err
			}
		}
		return nil
	}
	measure := func(tx *bolt.Tx) error {
		h.size = tx.Size()
		return nil
	}
	h.err = errors.Join(h.err, h.ctx.Err(), h.db.Update(write), h.db.View(measure))
	h.pending = nil
}
