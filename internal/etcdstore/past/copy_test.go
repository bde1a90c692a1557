package past_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// change writes a key as the API server does, or deletes it if value is nil. It returns the revision.
func (w *workload) change(key string, value []byte) int64 {
	w.t.Helper()
	client, op := w.members[0].Client, clientv3.OpPut(key, string(value))
	if value == nil {
		op = clientv3.OpDelete(key)
	}
	read, err := client.Get(w.t.Context(), key)
	must(w.t, err)
	var revision int64
	if len(read.Kvs) > 0 {
		revision = read.Kvs[0].ModRevision
	}
	reply, err := client.Txn(w.t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(op).Else(clientv3.OpGet(key)).Commit()
	must(w.t, err)
	return reply.Header.Revision
}

// renew is the controller manager's heartbeat, by which a backup is known to be this cluster's.
func (w *workload) renew() { w.change(leaderKey, lease(time.Now().UTC())) }

// heartbeats fills the log as an idle control plane does.
func (w *workload) heartbeats(n int) {
	for i := range n {
		w.change(fmt.Sprint("/beat/", i%2), bytes.Repeat([]byte("b"), 400))
	}
}

func TestTheLastCopyBeforeADeletion(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 107, 1, 0)
	m := w.members[0]
	for _, key := range []string{"/untouched", "/edited in the log", "/edited in the gap", "/finalized", "/finalized after the gap"} {
		w.change(key, []byte("old"))
	}
	w.renew()
	backup := m.Save(filepath.Join(t.TempDir(), "old.db"))
	w.change("/edited in the gap", []byte("new"))
	w.change("/finalized after the gap", []byte("new"))
	w.change("/created in the gap", []byte("new"))
	w.heartbeats(80)
	purged := len(m.WALFiles())
	w.heartbeats(60)
	w.change("/edited in the log", []byte("new"))
	w.change("/finalized", []byte("dying"))
	w.change("/finalized", []byte("dying still"))
	w.change("/finalized after the gap", []byte("dying"))
	deleted := map[string]int64{}
	for _, key := range []string{"/untouched", "/edited in the log", "/edited in the gap", "/created in the gap", "/finalized", "/finalized after the gap"} {
		deleted[key] = w.change(key, nil)
	}
	w.heartbeats(10)
	w.renew()
	w.forget(m)
	wal, _ := m.CopyWAL(purged)

	withBackup, without := open(t, m.Live, wal, backup), open(t, m.Live, wal)
	for _, c := range []struct {
		p         *past.Past
		key, want string
	}{
		{withBackup, "/untouched", "old, exact, backup"},
		{withBackup, "/edited in the log", "new, exact, WAL"},
		{withBackup, "/edited in the gap", "old, possibly stale, backup"},
		{withBackup, "/created in the gap", ", lost, "},
		{withBackup, "/finalized", "old, exact, backup"},
		{withBackup, "/finalized after the gap", "dying, exact, WAL"},
		{without, "/untouched", ", lost, "},
		{without, "/edited in the log", "new, exact, WAL"},
		{without, "/finalized", "dying, exact, WAL"},
	} {
		dying := func(kv etcdstore.KeyValue) bool { return bytes.HasPrefix(kv.Value, []byte("dying")) }
		found, err := c.p.BeforeDeletion(t.Context(), c.key, deleted[c.key], dying)
		must(t, err)
		if got := fmt.Sprintf("%s, %s, %s", found.Value, found.Certainty, found.Origin.Kind); got != c.want || found.Dying != dying(found.KeyValue) {
			t.Errorf("%s is %q, dying %t; want %q", c.key, got, found.Dying, c.want)
		}
	}
	r, err := withBackup.Reconstruct(t.Context(), deleted["/untouched"]-1)
	must(t, err)
	if got := fmt.Sprint(r.Exact, r.Stale, r.Lost); got != "false [/edited in the gap] [/created in the gap]" {
		t.Errorf("just before the deletions: %s", got)
	}
	w.checkHonest(t, withBackup)
}

func TestFreePagesAreTheLastResort(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 108, 1, 0)
	m := w.members[0]
	const keys = 200
	for i := range keys {
		w.change(fmt.Sprint("/old/", i), bytes.Repeat([]byte{'a' + byte(i%26)}, 200))
	}
	purged := len(m.WALFiles())
	w.heartbeats(60)
	for i := range keys {
		w.change(fmt.Sprint("/old/", i), nil)
	}
	w.heartbeats(10)
	w.renew()
	w.catchUp(m)
	m.Etcd.Server.Backend().ForceCommit()
	_, err := m.Client.Compact(t.Context(), w.newest, clientv3.WithCompactPhysical())
	must(t, err)
	m.Etcd.Server.Backend().ForceCommit()
	wal, _ := m.CopyWAL(purged)
	for _, path := range m.WALFiles()[:purged] {
		must(t, os.Remove(path))
	}

	if got := w.checkHonest(t, open(t, m.Live, wal)); got.lost < keys {
		t.Errorf("without the database: %+v", got)
	}
	saved := m.Save(filepath.Join(t.TempDir(), "free-pages.db"))
	p := open(t, m.Live, m.Dir)
	if got := w.checkHonest(t, p); got.lost > keys/2 {
		t.Errorf("with a running member's database: %+v; notes: %v", got, p.Notes())
	}
	if used := p.Used(); used[len(used)-1].Kind != past.FreePages {
		t.Errorf("it used %v", used)
	}

	// What was found stays as it is when etcd writes over the pages, and a snapshot keeps them for a later run.
	w.renew()
	w.forget(m)
	for name, kept := range map[string]*past.Past{"the same run": p, "a snapshot": open(t, m.Live, wal, saved)} {
		if got := w.checkHonest(t, kept); got.exact < keys/2 || got.lost > keys/2 {
			t.Errorf("after a defragmentation, %s has %+v", name, got)
		}
	}
}
