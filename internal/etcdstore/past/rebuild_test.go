package past_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestARebuiltSnapshotStartsARealEtcdAtThatMoment(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 112, 1, 20)
	m := w.members[0]
	_, err := m.Client.RoleAdd(t.Context(), "reader")
	must(t, err)
	w.write(150)
	lease, err := m.Client.Grant(t.Context(), 7200)
	must(t, err)
	leased, err := m.Client.Put(t.Context(), "/leased", "x", clientv3.WithLease(lease.ID))
	must(t, err)
	w.change("/deleted", []byte("x"))
	afterDeletion := w.change("/deleted", nil)
	_, err = m.Client.Revoke(t.Context(), lease.ID)
	must(t, err)
	w.write(50)
	w.forget(m)

	p := open(t, m.Live, m.Dir)
	for _, revision := range []int64{leased.Header.Revision, afterDeletion} {
		rebuilt, err := p.Rebuild(t.Context(), revision, nil)
		must(t, err)
		file, err := os.Create(filepath.Join(t.TempDir(), "then.db"))
		must(t, err)
		must(t, errors.Join(rebuilt.WriteSnapshot(t.Context(), file, t.TempDir()), file.Close()))
		if status, err := snapshot.NewV3(zap.NewNop()).Status(file.Name()); err != nil || status.Revision != revision {
			t.Errorf("etcdutl says %+v, %v of revision %d", status, err, revision)
		}
		restored := m.Restored(file.Name(), 0)
		view, err := restored.Live.View(t.Context(), 0)
		must(t, err)
		if w.checkView(t, view); view.Revision() != revision {
			t.Errorf("etcd starts at revision %d, want %d", view.Revision(), revision)
		}
		if left, err := restored.Client.TimeToLive(t.Context(), lease.ID, clientv3.WithAttachedKeys()); err != nil || left.GrantedTTL != 7200 || len(left.Keys) != 1 {
			t.Errorf("the lease is %+v, %v", left, err)
		}
		if _, err := restored.Client.RoleGet(t.Context(), "reader"); err != nil {
			t.Errorf("the role: %v", err)
		}
	}
	cut, _ := m.CopyWAL(1)
	if _, err := open(t, m.Live, cut).Rebuild(t.Context(), afterDeletion, nil); !errors.Is(err, past.ErrGap) {
		t.Errorf("with no base it gives %v", err)
	}
}
