package redact_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/canarytest"
	"github.com/etcdrescue/etcdrescue/internal/recover/redact"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const fixtures = "../../../e2e/testdata/"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, encryptionConfigs ...string) *source.Source {
	t.Helper()
	opened, err := source.Open(t.Context(), source.Config{File: path, EncryptionConfigs: encryptionConfigs})
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func redacted(t *testing.T, from *source.Source) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "redacted.db")
	report, err := redact.Snapshot(t.Context(), durable.OS{}, from, path)
	must(t, err)
	status, err := snapshot.NewV3(zap.NewNop()).Status(path)
	if err != nil || status.Revision != report.Revision {
		t.Fatalf("etcdutl says %+v, %v of a snapshot at revision %d", status, err, report.Revision)
	}
	return path
}

// findings has all of each finding, its evidence and fixes included.
func findings(t *testing.T, from *source.Source) (all []string) {
	t.Helper()
	store, err := from.Store(t.Context(), 0)
	must(t, err)
	index, err := cluster.Load(t.Context(), store)
	must(t, err)
	for _, f := range diagnose.Scan(index, diagnose.Options{StuckAfter: 5 * time.Second}).Findings {
		all = append(all, fmt.Sprintln(f.Check, f.Severity, f.Key, f.Summary, f.Evidence))
		for _, fix := range f.Fixes {
			all = append(all, fix.Command)
		}
	}
	return all
}

// history has every key at the oldest revision, and every event since.
func history(t *testing.T, from *source.Source) (all []string) {
	t.Helper()
	oldest, err := from.File.Oldest(t.Context())
	must(t, err)
	add := func(e etcdstore.Event) error { //nolint:unparam // it is a visitor
		if !strings.HasPrefix(e.Key, "/registry/") || strings.HasPrefix(e.Key, "/registry/tokens/") {
			e.Key = "no object"
		}
		all = append(all, fmt.Sprintln(e.Key, e.CreateRevision, e.ModRevision, e.Version, e.Lease, e.Deleted))
		return nil
	}
	base, err := from.Data.View(t.Context(), oldest)
	must(t, err)
	must(t, base.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error { return add(etcdstore.Event{KeyValue: kv}) }))
	slices.Sort(all)
	newest, err := from.Data.View(t.Context(), 0)
	must(t, err)
	must(t, newest.History(t.Context(), etcdstore.Span{}, oldest, add))
	return append(all, fmt.Sprint(oldest, newest.Revision()))
}

func TestEveryFixtureKeepsItsFindingsAndLosesItsCanaries(t *testing.T) {
	paths, err := filepath.Glob(fixtures + "*.db.gz")
	if err != nil || len(paths) < 6 {
		t.Fatalf("the fixtures are %v, %v", paths, err)
	}
	for _, path := range append(paths, fixtures+"deleted.member.tar.gz") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			original := open(t, path)
			result := open(t, redacted(t, original))
			if diff := cmp.Diff(findings(t, original), findings(t, result)); diff != "" {
				t.Errorf("the findings differ:\n%s", diff)
			}
			if diff := cmp.Diff(history(t, original), history(t, result)); diff != "" {
				t.Errorf("the history differs:\n%s", diff)
			}

			etcd := etcdtest.Start(t, embedded.Options{Snapshot: original.File.Path()})
			canarytest.Plant(t, etcd)
			planted := etcd.Save()
			want := slices.Sorted(slices.Values(slices.Concat(canarytest.Shown, canarytest.Hidden)))
			if diff := cmp.Diff(want, canariesIn(t, planted)); diff != "" {
				t.Fatalf("not all canaries can be found in the original:\n%s", diff)
			}
			if found := canariesIn(t, redacted(t, open(t, planted))); len(found) > 0 {
				t.Errorf("it holds %v", found)
			}
		})
	}
}

func canariesIn(t *testing.T, path string) []string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return canarytest.Find(data)
}

func TestWithTheKeysItIsDiagnosedWithoutThem(t *testing.T) {
	original := open(t, fixtures+"encrypted-1.34.db.gz", fixtures+"encrypted-1.34.encryption.json")
	path := redacted(t, original)
	result := open(t, path)
	store, err := result.Store(t.Context(), 0)
	must(t, err)
	var opened int
	must(t, store.Walk(t.Context(), etcdstore.Prefix("/registry/secrets/"), func(kv etcdstore.KeyValue) error {
		if value, err := store.Read(t.Context(), kv); err == nil {
			object, err := value.Object()
			if opened++; err != nil || object["data"] != nil {
				t.Errorf("%s is %v, %v", kv.Key, object, err)
			}
		}
		return nil
	}))
	if opened == 0 {
		t.Error("no Secret can be read without the keys")
	}
	if diff := cmp.Diff(findings(t, original), findings(t, open(t, path, fixtures+"encrypted-1.34.encryption.json"))); diff != "" {
		t.Errorf("the findings differ:\n%s", diff)
	}
}

func TestNoCiphertextRemains(t *testing.T) {
	original := open(t, fixtures+"encrypted-1.34.db.gz")
	data, err := os.ReadFile(redacted(t, original))
	must(t, err)
	view, err := original.Data.View(t.Context(), 0)
	must(t, err)
	var encrypted int
	must(t, view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if _, _, ok := registry.EncryptedWith(kv.Value); ok {
			if encrypted++; bytes.Contains(data, kv.Value[len(kv.Value)-16:]) {
				t.Errorf("the ciphertext of %s remains", kv.Key)
			}
		}
		return nil
	}))
	if encrypted == 0 {
		t.Fatal("the fixture has no encrypted value")
	}
}

func TestKinesDatabaseIsRedactedToo(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, fixtures+"demo.db.gz")})
	canarytest.Plant(t, etcd)
	path := filepath.Join(t.TempDir(), "state.db")
	db := kinetest.Create(t, path)
	for key, value := range etcd.Dump() {
		db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, Value: []byte(value), Version: 1}})
	}
	db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: canarytest.Doomed, CreateRevision: 1}, Deleted: true})
	db.Close()
	result := redacted(t, open(t, path))
	if before, after := canariesIn(t, path), canariesIn(t, result); len(before) < 20 || len(after) > 0 {
		t.Errorf("it had %v, and has %v", before, after)
	}
	if diff := cmp.Diff(history(t, open(t, path)), history(t, open(t, result))); diff != "" {
		t.Errorf("the history differs:\n%s", diff)
	}
}

func TestKeysThatAreNoObjectsLoseTheirNames(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, fixtures+"demo.db.gz")})
	name := canarytest.Value("name")
	for _, key := range []string{"/bootstrap/", "/bootstrap/x", "/vault/", "/registry/", "/registry/tokens/", "/registry/ranges/", "/registry/masterleases/", ""} {
		etcd.Put(key+name, []byte("x"))
	}
	etcd.Delete("/vault/" + name)
	etcd.Put("compact_rev_key", []byte(name))
	path := redacted(t, open(t, etcd.Save()))
	if found := canariesIn(t, path); len(found) > 0 {
		t.Errorf("it holds %v", found)
	}
	if !slices.ContainsFunc(findings(t, open(t, path)), func(f string) bool { return strings.HasPrefix(f, "bootstrap-conflict") }) {
		t.Error("two bootstrap keys are no longer a finding")
	}
}

func TestADamagedSnapshotGetsNoGoodChecksum(t *testing.T) {
	path := etcdtest.Gunzip(t, fixtures+"demo.db.gz")
	data, err := os.ReadFile(path)
	must(t, err)
	data[len(data)-1]++
	must(t, os.WriteFile(path, data, 0o600))
	dir := t.TempDir()
	_, err = redact.Snapshot(t.Context(), durable.OS{}, open(t, path), filepath.Join(dir, "out.db"))
	if left, _ := os.ReadDir(dir); !errors.Is(err, etcdstore.ErrChecksum) || len(left) > 0 {
		t.Errorf("%v, and it left %v", err, left)
	}
}

// The sample is never rewritten: a file that has been sent away must be refused by every later release.
func TestTheFrozenSampleIsRefusedEvenAfterASandbox(t *testing.T) {
	path := etcdtest.Gunzip(t, "testdata/v1.db.gz")
	for _, path := range []string{path, etcdtest.Start(t, embedded.Options{Snapshot: path}).Save()} {
		_, err := backup.RestoreSnapshot(t.Context(), etcdtest.Open(t, path), backup.Member{DataDir: filepath.Join(t.TempDir(), "data")})
		if !errors.Is(err, etcdstore.ErrRedacted) {
			t.Errorf("a restore gives %v", err)
		}
		if len(findings(t, open(t, path))) == 0 {
			t.Error("it has no findings")
		}
	}
}
