//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// Each release of etcd writes the WAL, is killed, and then restores and serves what was rebuilt from it.
func TestASnapshotOfThePastStartsEtcd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	wal := filepath.Join(dir, "wal")
	etcd := rig.StartEtcd(t, rig.EtcdOptions{Flags: []string{"--wal-dir=" + wal}})
	ok := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	everything := func(e *rig.Etcd) (revision int64, rows []string) {
		reply, err := e.Client.Get(t.Context(), "", clientv3.WithFromKey())
		ok(reply, err)
		for _, kv := range reply.Kvs {
			rows = append(rows, fmt.Sprintln(string(kv.Key), string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease))
		}
		return reply.Header.Revision, rows
	}
	lease, err := etcd.Client.Grant(t.Context(), 3600)
	ok(lease, err)
	for i := range 30 {
		key := fmt.Sprint("/key/", i%7)
		ok(etcd.Client.Txn(t.Context()).If(clientv3.Compare(clientv3.Version(key), "<", 3)).
			Then(clientv3.OpPut(key, fmt.Sprint(i), clientv3.WithLease(lease.ID))).Else(clientv3.OpDelete(key)).Commit())
	}
	ok(etcd.Client.Put(t.Context(), "/kept", "x", clientv3.WithLease(lease.ID)))
	ok(etcd.Client.Delete(t.Context(), "/key/0"))
	then, want := everything(etcd)
	ok(etcd.Client.Revoke(t.Context(), lease.ID))
	// A database that holds no write of a WAL's could be any cluster's.
	ok(etcd.Client.Put(t.Context(), "/later", "x"))
	ok(etcd.Client.Compact(t.Context(), then+1, clientv3.WithCompactPhysical()))
	ok(etcd.Client.Defragment(t.Context(), etcd.URL))

	u := tool{etcd, t}
	running, killed := filepath.Join(dir, "running.db"), filepath.Join(dir, "killed.db")
	u.says(1, fmt.Sprintf("snapshot save %s --revision %d --from %s", running, then, etcd.DataDir), "has a gap")
	u.says(0, fmt.Sprintf("snapshot save %s --revision %d --from %s", running, then, wal), "Saved")
	etcd.Kill()
	u.says(0, fmt.Sprintf("--snapshot %s snapshot save %s --revision %d --from %s", etcd.DataDir, killed, then, wal), "Saved")
	for _, path := range []string{running, killed} {
		restored := rig.StartEtcd(t, rig.EtcdOptions{Snapshot: path})
		if revision, got := everything(restored); revision != then || !cmp.Equal(got, want) {
			t.Errorf("%s starts etcd at revision %d, want %d (-want +got):\n%s", path, revision, then, cmp.Diff(want, got))
		}
		ok(restored.Client.Revoke(t.Context(), lease.ID))
		if left := restored.Dump(); len(left) > 0 {
			t.Errorf("the keys outlive their lease: %q", left)
		}
	}
}
