package source_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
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
