package past_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestAnotherClusterIsLeftOut(t *testing.T) {
	t.Parallel()
	ours, theirs := newWorkload(t, 101, 1, 0), newWorkload(t, 102, 1, 0)
	backups := t.TempDir()
	ours.write(150)
	ours.members[0].Save(filepath.Join(backups, "ours.db"))
	ours.catchUp(ours.members[0])
	based := ours.newest
	ours.write(250)
	ours.forget(ours.members[0])
	theirs.write(100)
	theirs.members[0].Save(filepath.Join(backups, "theirs.db"))
	theirs.write(200)
	ourWAL, ourFiles := ours.members[0].CopyWAL(1)

	for name, head := range map[string]etcdstore.Source{"live": ours.members[0].Live, "file": openFile(t, ours.members[0].Save(filepath.Join(t.TempDir(), "head.db")))} {
		t.Run(name, func(t *testing.T) {
			for purged := range 2 {
				theirWAL, _ := theirs.members[0].CopyWAL(purged)
				p := open(t, head, theirWAL, ourWAL, backups)
				ours.checkExact(t, p, based)
				ours.checkHonest(t, p)
				wantNote(t, p, true, theirWAL+" is left out: it is of another cluster")
				wantNote(t, p, true, "theirs.db is left out: it is of another cluster")
			}
		})
	}
	t.Run("a WAL alone", func(t *testing.T) {
		p := open(t, nil, ourWAL, backups)
		ours.checkHonest(t, p)
		wantNote(t, p, true, "theirs.db is left out: it is of another cluster")
	})
	t.Run("one file of theirs among ours", func(t *testing.T) {
		rewrite(t, ourFiles[2], func([]byte) []byte {
			data, err := os.ReadFile(theirs.members[0].WALFiles()[3])
			must(t, err)
			return data
		})
		p := open(t, ours.members[0].Live, ourWAL)
		ours.checkHonest(t, p)
		wantNote(t, p, false, "of another cluster than the files before it")
	})
}

// A restore keeps the cluster's ID here, and without a bump it uses the same revisions again for other changes.
func TestWhatARestoreAbandonedIsLeftOut(t *testing.T) {
	t.Parallel()
	for name, bump := range map[string]uint64{"no bump": 0, "bump": 1_000_000} {
		t.Run(name, func(t *testing.T) {
			w, backups := newWorkload(t, 103, 1, 0), t.TempDir()
			old := w.members[0]
			w.write(100)
			earlier := old.Save(filepath.Join(t.TempDir(), "earlier.db"))
			w.change("/between", []byte("the backups"))
			restoredFrom := old.Save(filepath.Join(backups, "restored.db"))
			w.catchUp(old)
			shared := *w.truth
			w.write(150)
			old.Save(filepath.Join(backups, "abandoned.db"))
			w.catchUp(old)
			old.Stop()
			w.checkExact(t, open(t, nil, old.Dir), 1)

			m := old.Restored(restoredFrom, bump)
			w.members[0], w.events, w.newest = m, slices.Clone(shared.events), shared.newest+int64(bump)
			clear(w.seen)
			w.write(200)
			w.forget(m)
			p := open(t, m.Live, old.Dir, m.Dir, backups)
			w.checkHonest(t, p)
			wantNote(t, p, true, filepath.Join(old.Dir, "member", "wal")+" is left out: it is of another cluster, a clone, or a history that a restore abandoned")
			wantNote(t, p, true, "abandoned.db is left out")
			w.checkExact(t, p, shared.newest+int64(bump))

			// An earlier backup is no base, though with a bump the revisions would count up as well from it.
			p = open(t, m.Live, m.Dir, earlier)
			w.checkHonest(t, p)
			if _, err := p.View(t.Context(), w.newest-50); !errors.Is(err, past.ErrGap) {
				t.Errorf("from an earlier backup, a view gives %v", err)
			}
		})
	}
}

// Two idle clusters write the same keys in the same way.
func TestAnotherClustersHeartbeatsGiveItsWALAway(t *testing.T) {
	t.Parallel()
	idle := func(uid string, beats int) *workload {
		w := newWorkload(t, 0, 1, 0)
		for range beats {
			w.change(leaderKey, fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{"padding":"%400d"}}}`, uid, 0))
		}
		return w
	}
	ours, theirs := idle("ours", 120), idle("theirs", 80)
	ours.forget(ours.members[0])
	theirWAL, _ := theirs.members[0].CopyWAL(1)
	p := open(t, ours.members[0].Live, theirWAL)
	ours.checkHonest(t, p)
	wantNote(t, p, true, "it is of another cluster")
}

// etcd logs a request before it checks the permission for it.
func TestARefusedPermissionIsNotTakenForAWrite(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 113, 1, 0)
	m, ctx := w.members[0], t.Context()
	w.write(100)
	backup := m.Save(filepath.Join(t.TempDir(), "backup.db"))
	login := func(user string) *clientv3.Client {
		client, err := clientv3.New(clientv3.Config{Endpoints: m.Client.Endpoints(), Username: user, Password: "secret", Logger: zap.NewNop()})
		must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	_, errRoot := m.Client.UserAdd(ctx, "root", "secret")
	_, errGuest := m.Client.UserAdd(ctx, "guest", "secret")
	_, errGrant := m.Client.UserGrantRole(ctx, "root", "root")
	_, errEnable := m.Client.AuthEnable(ctx)
	must(t, errors.Join(errRoot, errGuest, errGrant, errEnable))
	if _, err := login("guest").Put(ctx, "/refused", "x"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
		t.Fatalf("the guest's put gives %v", err)
	}
	_, err := login("root").AuthDisable(ctx)
	must(t, err)
	w.heartbeats(60)
	w.forget(m)
	p := open(t, m.Live, m.Dir, backup)
	if got := w.checkHonest(t, p); got.proved < 50 {
		t.Errorf("too little was proved: %+v", got)
	}
	wantNote(t, p, false, "its changes are inferred")
}

func openFile(t *testing.T, path string) *etcdstore.File {
	t.Helper()
	file, err := etcdstore.OpenFile(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}
