package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestKeptEvidenceOutlivesTheOriginals(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch) // where the embedded etcd keeps its data
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, "../e2e/testdata/demo.db.gz")})
	data, err := filepath.Glob(filepath.Join(scratch, "etcdrescue-sandbox-*"))
	must(err)
	backup := etcd.Save()
	written := etcd.Put("/key", []byte("only in the WAL"))
	etcd.Delete("/key")
	_, err = etcd.Client.Compact(t.Context(), etcd.Put("/other", nil))
	must(err)
	read := func(from ...string) *past.Past {
		p, err := past.Open(t.Context(), past.Options{Head: etcd.Live, From: from})
		must(err)
		t.Cleanup(func() { must(p.Close()) })
		view, err := p.View(t.Context(), written)
		must(err)
		if kv, err := view.Get(t.Context(), "/key"); err != nil || kv == nil || string(kv.Value) != "only in the WAL" {
			t.Fatalf("%v gives %+v, %v", from, kv, err)
		}
		return p
	}
	evidence := read(data[0], backup).Evidence()

	// There is room for the WAL, which comes first, and not for the backup.
	kept, err := KeepEvidence(t.Context(), diskWithFree{free: evidenceReserve + evidence[0].Size}, t.TempDir(), evidence)
	if err != nil || kept.Size != evidence[0].Size || len(kept.Skipped) != 1 {
		t.Errorf("on a full disk: %+v, %v", kept, err)
	}
	kept, err = KeepEvidence(t.Context(), diskWithFree{free: 2 * evidenceReserve}, filepath.Join(t.TempDir(), "evidence"), evidence)
	if err != nil || len(kept.Skipped) > 0 {
		t.Fatalf("%+v, %v", kept, err)
	}
	must(os.Remove(backup))
	read(kept.Dir)
	if info, err := os.Stat(filepath.Join(kept.Dir, evidence[0].Name)); err != nil || fmt.Sprint(info.Mode()) != "-rw-------" {
		t.Errorf("the copy is not private: %v, %v", info, err)
	}
}
