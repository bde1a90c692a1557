//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

const (
	longArchive   = 10_000_000
	revisionsBase = 1_000_000
	// purgedAgo puts the deletion half a base's worth before the end.
	purgedAgo = revisionsBase / 2
)

// undeleteFromArchive plans the return of a namespace that only an archive has, in a long archive and in one of a tenth.
func (b *bench) undeleteFromArchive(ctx context.Context, db database) ([]line, error) {
	measure := func(work string, revisions, purgedAgo int64) (l line, _ error) {
		l = timing(work, "live scan", 4)
		l.atAnySize, l.maxMemory = true, 500*megabyte
		err := b.withRig(ctx, func(t *harness) {
			dir := b.archive(t, db, revisions, purgedAgo)
			e := b.runningEtcd(t, database{path: filepath.Join(dir, "newest.db")})
			live := []string{b.product, "--endpoints", e.url, "--state-dir", filepath.Join(e.dir, "state")}
			var err error
			l, err = b.inTurn(ctx, l,
				command{args: slices.Concat(live, []string{"undelete", "ns/" + purgedNamespace, "--from", filepath.Join(dir, archive.Folder), "--dry-run", "-o", "json"}), check: checkUndelete},
				command{args: append(live, "scan", "-o", "json"), exit: exitFound})
			t.must(err)
		})
		return l, err
	}
	long, err := measure("undelete in 10M revisions", longArchive, purgedAgo)
	if err != nil {
		return nil, err
	}
	short, err := measure("undelete in 1M revisions", longArchive/10, purgedAgo)
	if err != nil {
		return nil, err
	}
	growth := long
	growth.work, growth.baseline = "the same", "in 1M revisions"
	growth.base, growth.maxRatio = short.own, 2
	fromStart, err := measure("the same, from their start", longArchive, longArchive-purgedAgo)
	return []line{long, growth, fromStart}, err
}

// archive generates a busy cluster's archive with the recorder's own packer, as a real etcd would take an hour to make it.
func (b *bench) archive(t *harness, db database, revisions, purgedAgo int64) string {
	dir := filepath.Join(b.dir, fmt.Sprint("archive-", revisions, "-", purgedAgo))
	if _, err := os.Stat(filepath.Join(dir, "newest.db")); err == nil {
		return dir
	}
	fmt.Fprintln(os.Stderr, "generating", dir)
	t.must(os.RemoveAll(dir))
	file, err := etcdstore.OpenFile(t.ctx, db.path)
	t.must(err)
	defer func() { t.must(file.Close()) }()
	g := &archiveGenerator{t: t, db: db, file: file, changed: map[string]etcdstore.Event{}}
	g.start, err = file.View(t.ctx, 0)
	t.must(err)
	g.now, err = g.db.readBase(t.ctx, db.path)
	t.must(err)
	g.revision = g.start.Revision()
	g.packer, g.run = archive.NewPacker(g.revision, true), filepath.Join(dir, archive.Folder, archive.NewRunName(g.now))
	t.must(os.MkdirAll(g.run, 0o700))
	end, nextBase, purged := g.revision+revisions, g.revision, false
	for n := 0; g.revision < end; n++ {
		if g.revision >= nextBase {
			g.writeBase()
			nextBase += revisionsBase
		}
		if !purged && g.revision >= end-purgedAgo {
			g.purge()
			purged = true
		}
		g.tick(n)
	}
	g.writeEvents()
	t.must(os.WriteFile(filepath.Join(dir, "newest.db"), g.snapshot(), 0o600))
	return dir
}

type archiveGenerator struct {
	t        *harness
	db       database
	file     *etcdstore.File
	start    etcdstore.View
	changed  map[string]etcdstore.Event
	run      string
	packer   *archive.Packer
	batch    []etcdstore.Event
	revision int64
	now      time.Time
}

// write deletes the key if value is nil.
func (g *archiveGenerator) write(key string, value []byte) {
	before, known := g.changed[key]
	if !known {
		kv, err := g.start.Get(g.t.ctx, key)
		if g.t.must(err); kv != nil {
			before.KeyValue = *kv
		}
	}
	g.revision++
	e := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, ModRevision: g.revision}, Deleted: value == nil}
	if !e.Deleted {
		if e.Value, e.Version, e.CreateRevision = value, before.Version+1, before.CreateRevision; before.Version == 0 {
			e.CreateRevision = g.revision
		}
	}
	g.changed[key] = e
	g.batch = append(g.batch, e)
}

func (g *archiveGenerator) put(segment, apiVersion, kind string, o object) {
	value, err := encode(apiVersion, kind, o)
	g.t.must(err)
	g.write(keyOf(segment, o), value)
}

// tick is as the day's, and also makes and expires a few Events.
func (g *archiveGenerator) tick(n int) {
	earlier := g.now
	g.now = g.now.Add(tick)
	const eventLasts = 1800
	other := appAt(podsPerNamespace / podsPerApp).namespace
	if g.put("events", "v1", "Event", startedEvent(other, fmt.Sprint("job-", n))); n >= eventLasts {
		expired := keyOf("events", startedEvent(other, fmt.Sprint("job-", n-eventLasts)))
		g.write(expired, nil)
		delete(g.changed, expired)
	}
	g.db.writeTick(n, g.now, g.put)
	g.t.must(g.packer.Add(archive.Batch{Events: g.batch, Tick: archive.Tick{Revision: g.revision, Earliest: earlier, Latest: g.now}}))
	if g.batch = nil; len(g.packer.Blocks) >= archive.MaxBlocks-8 {
		g.writeEvents()
	}
}

func (g *archiveGenerator) purge() {
	namespace := &corev1.Namespace{ObjectMeta: metadata("Namespace", "", purgedNamespace, 2), Status: corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating}}
	namespace.DeletionTimestamp = new(metav1.NewTime(g.now))
	g.put("namespaces", "v1", "Namespace", namespace)
	g.t.must(g.start.Keys(g.t.ctx, etcdstore.Span{}, func(key string) error {
		if strings.Contains(key, "/"+purgedNamespace+"/") {
			g.write(key, nil)
		}
		return nil
	}))
	g.write(keyOf("namespaces", namespace), nil)
}

func (g *archiveGenerator) writeFile(file archive.File, content []byte) {
	file.Sum = archive.SumOf(sha256.Sum256(content))
	g.t.must(os.WriteFile(filepath.Join(g.run, file.Name()), content, 0o600))
}

func (g *archiveGenerator) writeEvents() {
	if g.packer.Cut(); len(g.packer.Blocks) == 0 {
		return
	}
	var content bytes.Buffer
	g.t.must(archive.WriteEvents(&content, filepath.Base(g.run), g.packer.Blocks, func(int64) int64 { return 0 }))
	g.writeFile(archive.EventsFile(g.packer.Blocks), content.Bytes())
	g.packer.Blocks = nil
}

// atRevision is a view that has had changes put on top.
type atRevision struct {
	etcdstore.View
	revision int64
}

func (v atRevision) Revision() int64 { return v.revision }

func (g *archiveGenerator) snapshot() []byte {
	now := atRevision{past.Overlay(g.start, slices.Collect(maps.Values(g.changed))), g.revision}
	rebuilt, err := etcdstore.Rebuild(g.t.ctx, now, g.file, func(int64) int64 { return 3600 })
	g.t.must(err)
	var content bytes.Buffer
	g.t.must(rebuilt.WriteSnapshot(g.t.ctx, &content, g.run))
	return content.Bytes()
}

func (g *archiveGenerator) writeBase() {
	var packed bytes.Buffer
	packing, err := zstd.NewWriter(&packed)
	g.t.must(err)
	_, err = packing.Write(g.snapshot())
	g.t.must(errors.Join(err, packing.Close()))
	g.writeFile(archive.File{Kind: archive.Base, First: g.revision, Last: g.revision, Time: g.now}, packed.Bytes())
}
