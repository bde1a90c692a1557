// Package membertest gives a test real etcd members that keep their data folders, and can be stopped and started.
package membertest

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/porttest"
)

// A test fills several WAL files with a few hundred writes.
func init() { wal.SegmentSizeBytes = 16 << 10 }

// timeout is long, as the machine may be busy.
const timeout = 2 * time.Minute

// Member is one etcd. Its methods fail the test on any error.
type Member struct {
	Dir string
	// Etcd, Client and Live are nil while it is stopped.
	Etcd   *embed.Etcd
	Client *clientv3.Client
	Live   *etcdstore.Live

	config *embed.Config
	t      testing.TB
}

// Start runs a new cluster until the test ends.
func Start(t testing.TB, size int) []*Member {
	t.Helper()
	members, peers := make([]*Member, size), make([]string, size)
	for i := range members {
		members[i] = newMember(t, fmt.Sprint("member", i), size)
		peers[i] = members[i].config.Name + "=" + members[i].config.AdvertisePeerUrls[0].String()
	}
	for _, m := range members {
		m.config.InitialCluster = strings.Join(peers, ",")
	}
	Resume(members...)
	return members
}

func newMember(t testing.TB, name string, size int) *Member {
	port, err := porttest.Free(t.Context())
	check(t, err)
	peer, client := []url.URL{{Scheme: "http", Host: "127.0.0.1:" + port}}, []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	m := &Member{Dir: t.TempDir(), config: embed.NewConfig(), t: t}
	c := m.config
	c.Name, c.Dir, c.EnableGRPCGateway, c.ZapLoggerBuilder = name, m.Dir, false, embed.NewZapLoggerBuilder(zap.NewNop())
	c.ListenPeerUrls, c.AdvertisePeerUrls, c.ListenClientUrls, c.AdvertiseClientUrls = peer, peer, client, client
	if c.TickMs, c.ElectionMs, c.UnsafeNoFsync, c.MaxWalFiles = 40, 400, true, 0; size == 1 {
		c.TickMs, c.ElectionMs, c.ListenPeerUrls = 10, 50, nil
	}
	t.Cleanup(m.Stop)
	return m
}

// Restored starts a cluster of one, with this member's name and address and so with its cluster's ID, from a snapshot.
func (m *Member) Restored(path string, bump uint64) *Member {
	m.t.Helper()
	restored := newMember(m.t, m.config.Name, 1)
	c := restored.config
	c.AdvertisePeerUrls, c.InitialCluster = m.config.AdvertisePeerUrls, m.config.Name+"="+m.config.AdvertisePeerUrls[0].String()
	check(m.t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: path, Name: c.Name, OutputDataDir: c.Dir, PeerURLs: []string{c.AdvertisePeerUrls[0].String()},
		InitialCluster: c.InitialCluster, InitialClusterToken: c.InitialClusterToken, RevisionBump: bump, MarkCompacted: bump > 0,
	}))
	Resume(restored)
	return restored
}

// Resume starts members together, as none is ready without a quorum.
func Resume(members ...*Member) {
	for _, m := range members {
		var err error
		m.Etcd, err = embed.StartEtcd(m.config)
		check(m.t, err)
	}
	for _, m := range members {
		select {
		case <-m.Etcd.Server.ReadyNotify():
		case <-time.After(timeout):
			m.t.Fatal("etcd did not start")
		}
		endpoints := []string{"http://" + m.Etcd.Clients[0].Addr().String()}
		var err error
		m.Client, err = clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop()})
		check(m.t, err)
		m.Live, err = etcdstore.Dial(m.t.Context(), etcdstore.Config{Endpoints: endpoints, DialTimeout: timeout, CommandTimeout: timeout})
		check(m.t, err)
	}
}

// Stop stops the member without handing over its leadership.
func (m *Member) Stop() {
	if m.Client != nil {
		_ = m.Client.Close() // it reports its own cancellation
	}
	if m.Live != nil {
		_ = m.Live.Close()
	}
	if m.Etcd != nil {
		m.Etcd.Server.HardStop()
		m.Etcd.Close()
	}
	m.Etcd, m.Client, m.Live = nil, nil, nil
}

// Save writes a snapshot to path.
func (m *Member) Save(path string) string {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), timeout)
	defer cancel()
	stream, err := m.Client.Snapshot(ctx)
	check(m.t, err)
	data, err := io.ReadAll(stream)
	check(m.t, err)
	check(m.t, stream.Close())
	check(m.t, os.WriteFile(path, data, 0o600))
	return path
}

// CopyWAL copies the member's WAL to a new folder, without the first files, as if those had been purged. It returns the copies.
func (m *Member) CopyWAL(purged int) (dir string, files []string) {
	m.t.Helper()
	dir = m.t.TempDir()
	for _, path := range m.WALFiles()[purged:] {
		data, err := os.ReadFile(path)
		check(m.t, err)
		files = append(files, filepath.Join(dir, filepath.Base(path)))
		check(m.t, os.WriteFile(files[len(files)-1], data, 0o600))
	}
	return dir, files
}

// WALFiles are in order.
func (m *Member) WALFiles() []string {
	files, err := filepath.Glob(filepath.Join(m.Dir, "member", "wal", "*.wal"))
	check(m.t, err)
	return files
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
