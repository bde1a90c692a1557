package source_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// A long history is read from a temporary snapshot, which must still count as live etcd.
func TestARebuiltSnapshotKeepsRolesAndLeasesWhenTheHistoryIsLong(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	_, err := etcd.Client.RoleAdd(t.Context(), "reader")
	check(t, err)
	lease, err := etcd.Client.Grant(t.Context(), 7200)
	check(t, err)
	leased, err := etcd.Client.Put(t.Context(), "/leased", "x", clientv3.WithLease(lease.ID))
	check(t, err)
	var writers errgroup.Group
	writers.SetLimit(32)
	for range etcdstore.MaxWatchRevisions {
		writers.Go(func() error {
			_, err := etcd.Client.Put(t.Context(), "/busy", "x")
			return err
		})
	}
	check(t, writers.Wait())

	record, err := open(t, source.Config{Etcd: reach(etcd)}).Past(t.Context())
	check(t, err)
	rebuilt, err := record.Rebuild(t.Context(), leased.Header.Revision, nil)
	check(t, err)
	file, err := os.Create(filepath.Join(t.TempDir(), "then.db"))
	check(t, err)
	check(t, errors.Join(rebuilt.WriteSnapshot(t.Context(), file, t.TempDir()), file.Close()))

	restored := etcdtest.Start(t, embedded.Options{Snapshot: file.Name()})
	if _, err := restored.Client.RoleGet(t.Context(), "reader"); err != nil {
		t.Errorf("the role: %v", err)
	}
	if left, err := restored.Client.TimeToLive(t.Context(), lease.ID); err != nil || left.GrantedTTL != 7200 {
		t.Errorf("the lease is %+v, %v", left, err)
	}
}

func TestACompactedRevisionOfADataFolderWhoseWALIsAheadIsAnError(t *testing.T) {
	member := membertest.Start(t, 1)[0]
	write := func(times int) (revision int64) {
		for range times {
			reply, err := member.Client.Put(t.Context(), "/key", strings.Repeat("x", 1000))
			check(t, err)
			revision = reply.Header.Revision
		}
		return revision
	}
	_, err := member.Client.Compact(t.Context(), write(60), clientv3.WithCompactPhysical())
	check(t, err)
	dir := filepath.Join(t.TempDir(), "member")
	check(t, os.MkdirAll(filepath.Join(dir, "snap"), 0o700))
	member.Save(filepath.Join(dir, "snap", "db"))
	newest := write(5)
	member.Stop()
	wal, _ := member.CopyWAL(1)
	check(t, os.Rename(wal, filepath.Join(dir, "wal")))

	opened := open(t, source.Config{File: dir})
	_, view, err := opened.NearestView(t.Context(), 0)
	if check(t, err); view.Revision() != newest {
		t.Fatalf("the folder is read at revision %d, and its WAL goes on to %d", view.Revision(), newest)
	}
	if _, _, err := opened.NearestView(t.Context(), 2); !errors.Is(err, etcdstore.ErrCompacted) {
		t.Errorf("a compacted revision gives %v", err)
	}
}
