package backup

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newIdentity(t *testing.T) *age.X25519Identity {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return identity
}

const onlyInTheWAL = "only in the WAL"

// accident is an etcd in which one value is left only in the WAL, which needs a backup as its base.
type accident struct {
	*etcdtest.Etcd
	t              *testing.T
	member, backup string
	written        int64
}

func stageAccident(t *testing.T) accident {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary) // where the embedded etcd keeps its data
	a := accident{t: t, Etcd: etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, "../e2e/testdata/demo.db.gz")})}
	data, err := filepath.Glob(filepath.Join(temporary, "etcdrescue-sandbox-*"))
	must(t, err)
	a.member = data[0]
	a.Put("/large", make([]byte, room.Small+1))
	a.backup = a.Save()
	a.written = a.Put("/key", []byte(onlyInTheWAL))
	a.Delete("/key")
	_, err = a.Client.Compact(t.Context(), a.Put("/other", nil))
	must(t, err)
	return a
}

func (a accident) read(identities []age.Identity, from ...string) []past.Evidence {
	a.t.Helper()
	p, err := past.Open(a.t.Context(), past.Options{Head: a.Live, From: from, Unpack: unpack.Options{Identities: identities}})
	must(a.t, err)
	a.t.Cleanup(func() { must(a.t, p.Close()) })
	view, err := p.View(a.t.Context(), a.written)
	must(a.t, err)
	if kv, err := view.Get(a.t.Context(), "/key"); err != nil || kv == nil || string(kv.Value) != onlyInTheWAL {
		a.t.Fatalf("%v gives %+v, %v", from, kv, err)
	}
	return p.Evidence()
}

func (a accident) keep(state State, operation string) Kept {
	a.t.Helper()
	kept, err := state.KeepEvidence(a.t.Context(), Owner{Operation: operation}, a.read(nil, a.member, a.backup), 1)
	if err != nil || len(kept.Skipped) > 0 {
		a.t.Fatalf("%+v, %v", kept, err)
	}
	return kept
}

func TestEvidenceIsStoredOnceAndOutlivesTheOriginals(t *testing.T) {
	identity := newIdentity(t)
	for name, recipients := range map[string][]age.Recipient{"in the clear": nil, "sealed": {identity.Recipient()}} {
		t.Run(name, func(t *testing.T) {
			a := stageAccident(t)
			state := State{Dir: t.TempDir(), Disk: durable.OS{}, Recipients: recipients, Keep: time.Nanosecond}
			first := a.keep(state, "first")
			a.keep(state, "again")
			a.Put("/later", []byte("the WAL file grows"))
			state.Keep = time.Hour
			last := a.keep(state, "first")
			listing, err := state.List()
			must(t, err)
			if len(listing.Items) != 3 || last.Size <= first.Size || listing.Size != sizeOf(last.Dir) || filepath.Base(last.Dir) != "first-2" {
				t.Errorf("three runs keep %+v, and the last %+v", listing, last)
			}
			must(t, os.Remove(a.backup))
			a.read([]age.Identity{identity}, first.Dir)

			pruned, err := state.Prune(t.Context(), Pruning{})
			if err != nil || len(pruned) != 2 {
				t.Fatalf("%v, %v", pruned, err)
			}
			wal := filepath.Join(last.Dir, a.read([]age.Identity{identity}, last.Dir)[0].Name)
			content, err := os.ReadFile(wal)
			if err != nil || bytes.Contains(content, []byte(onlyInTheWAL)) != (recipients == nil) {
				t.Errorf("%s is sealed when it should not be, or the reverse: %v", wal, err)
			}
			if info, err := os.Stat(wal); err != nil || info.Mode() != 0o600 {
				t.Errorf("the copy is not private: %v, %v", info, err)
			}
		})
	}
}

func TestEvidenceIsSharedOnlyWithWhatIsWholeAndSealedAlike(t *testing.T) {
	a := stageAccident(t)
	state := State{Dir: t.TempDir(), Disk: durable.OS{}}
	damaged := a.keep(state, "damaged")
	files, err := filepath.Glob(filepath.Join(damaged.Dir, "member-1", "wal", "*"))
	must(t, err)
	must(t, os.WriteFile(files[0], []byte("rot"), 0o600))
	a.read(nil, a.keep(state, "whole").Dir)
	for _, operation := range []string{"one", "another"} {
		identity := newIdentity(t)
		state.Recipients = []age.Recipient{identity.Recipient()}
		dir := a.keep(state, operation).Dir
		a.read([]age.Identity{identity}, dir)

		p, err := past.Open(t.Context(), past.Options{Head: a.Live, From: []string{dir}})
		must(t, err)
		_, err = p.View(t.Context(), a.written)
		if notes := p.Notes(); err == nil || len(notes) == 0 || !strings.Contains(notes[0].Text, "no identity") {
			t.Errorf("without the key: %v, %v", err, notes)
		}
		must(t, p.Close())
	}
}

func TestEvidenceLeavesEtcdItsRoom(t *testing.T) {
	a := stageAccident(t)
	evidence := a.read(nil, a.member, a.backup)
	const database = 1 << 30
	state := State{Dir: t.TempDir(), Disk: diskWithFree{free: room.Reserve(database) + evidence[0].Size}}
	// There is room for the WAL, which comes first, and not for the backup.
	kept, err := state.KeepEvidence(t.Context(), Owner{}, evidence, database)
	if err != nil || kept.Size != evidence[0].Size || len(kept.Skipped) != 1 {
		t.Errorf("on a full disk: %+v, %v", kept, err)
	}
	state = State{Dir: t.TempDir(), Disk: diskWithFree{free: room.Reserve(database)}}
	kept, err = state.KeepEvidence(t.Context(), Owner{}, evidence, database)
	if left, _ := state.glob("*/*"); err != nil || kept.Dir != "" || len(left) > 0 {
		t.Errorf("with no room: %+v, %v, and it left %v", kept, err, left)
	}
}
