package etcdstore_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func dialBoth(t *testing.T, a, b string) (*etcdstore.Live, error) {
	live, err := etcdstore.Dial(t.Context(), etcdstore.Config{Endpoints: []string{a, b}, DialTimeout: etcdstore.DefaultCommandTimeout})
	if err == nil {
		t.Cleanup(func() { _ = live.Close() })
	}
	return live, err
}

// Every embedded server has the same cluster ID and member ID, as two default servers do.
func TestTwoClustersWithOneIDAreRefused(t *testing.T) {
	a, b := etcdtest.Start(t, embedded.Options{}), etcdtest.Start(t, embedded.Options{})
	wantRefused := func(first, second *etcdtest.Etcd, evidence string) {
		t.Helper()
		for _, pair := range [][2]*etcdtest.Etcd{{first, second}, {second, first}} {
			if _, err := dialBoth(t, pair[0].Endpoint, pair[1].Endpoint); !errors.Is(err, etcdstore.ErrTwoClusters) || !strings.Contains(err.Error(), evidence) {
				t.Errorf("got %v, want two clusters, told by %q", err, evidence)
			}
		}
	}
	a.Put("key", nil)
	wantRefused(a, b, "Raft entry")

	// A lease takes a Raft entry, and no revision.
	_, err := b.Client.Grant(t.Context(), 600)
	propertyCheck(t, err)
	wantRefused(a, b, "at revision 2")

	listener := listenOnLoopback(t)
	port := listener.Addr().(*net.TCPAddr).Port
	propertyCheck(t, listener.Close())
	wantRefused(etcdtest.Start(t, embedded.Options{}), etcdtest.Start(t, embedded.Options{Port: port}), "has the member")
}

func TestOfTwoServersThatNothingTellsApartOnlyTheFirstIsUsed(t *testing.T) {
	a, b := etcdtest.Start(t, embedded.Options{}), etcdtest.Start(t, embedded.Options{})
	live, err := dialBoth(t, a.Endpoint, b.Endpoint)
	propertyCheck(t, err)
	keys := strings.Fields("a b c d e f")
	for _, key := range keys {
		_, err := live.Commit(t.Context(), etcdstore.Txn{Writes: []etcdstore.Write{{Guard: etcdstore.Guard{Key: key}}}})
		propertyCheck(t, err)
	}
	if first, second := len(a.Dump()), len(b.Dump()); first != len(keys) || second != 0 {
		t.Errorf("the first got %d writes and the second %d", first, second)
	}
}

func TestOneBusyMemberUnderTwoNamesIsOneCluster(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				_, _ = etcd.Client.Put(t.Context(), "key", "")
			}
		}
	}()
	defer func() { close(stop); <-stopped }()
	for range 10 {
		_, err := dialBoth(t, etcd.Endpoint, strings.TrimPrefix(etcd.Endpoint, "http://"))
		propertyCheck(t, err)
	}
}
