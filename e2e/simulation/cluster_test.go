//go:build e2e

package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/porttest"
)

// patience bounds a wait that only a failing test sees the end of.
const patience = 2 * time.Minute

type member struct {
	name, dir, peer, url string
	process              *rig.Process
	client               *clientv3.Client
}

// cluster is real members, and what their clients were told.
type cluster struct {
	*world
	*history
	members []*member
	// holder is the controller manager's identity. It exits when etcd is away for long.
	holder string
	// restored means that its WAL does not begin with an empty cluster, and purged that its first file is gone.
	restored, purged bool
	// behind is a member that the last crash left without some acknowledged writes, if any.
	behind *member
	// rebuiltAs is the cluster that was restored from its last state, if any.
	rebuiltAs *cluster
	// inexact is set once it has done something that no salvage can be exact about, and disputed if only some can.
	inexact, disputed, undecidable bool
}

func (w *world) newMember(name string) *member {
	port := func() string {
		port, err := porttest.Free(w.t.Context())
		w.must(err)
		return "http://127.0.0.1:" + port
	}
	return &member{name: name, dir: w.newPath("member"), peer: port(), url: port()}
}

func (c *cluster) identity(m *member) []string {
	var peers []string
	for _, other := range c.members {
		peers = append(peers, other.name+"="+other.peer)
	}
	return []string{"--name=" + m.name, "--data-dir=" + m.dir, "--initial-advertise-peer-urls=" + m.peer, "--initial-cluster=" + strings.Join(peers, ",")}
}

func (c *cluster) launch(m *member, flags ...string) {
	timing := []string{"--heartbeat-interval=30", "--election-timeout=300"}
	if len(c.members) == 1 {
		timing = []string{"--heartbeat-interval=5", "--election-timeout=25"}
	}
	if c.version == rig.Etcd34 {
		flags = append(flags, "--enable-v2")
	}
	m.process = rig.StartEtcdProcess(c.t, c.version, c.dir, m.name, slices.Concat(c.identity(m), timing, flags, []string{
		"--listen-peer-urls=" + m.peer, "--listen-client-urls=" + m.url, "--advertise-client-urls=" + m.url,
		"--snapshot-count=40", "--max-wals=1", "--max-request-bytes=9000000",
	})...)
	var err error
	m.client, err = clientv3.New(clientv3.Config{Endpoints: []string{m.url}, Logger: zap.NewNop(), MaxCallSendMsgSize: 9_000_000})
	c.must(err)
	client := m.client
	c.t.Cleanup(func() { _ = client.Close() })
}

// start launches members, and waits until each serves a linearizable read.
func (c *cluster) start(members ...*member) {
	for _, m := range members {
		c.launch(m)
	}
	for _, m := range members {
		c.must(m.await(c.t.Context()))
	}
}

var errExited = errors.New("etcd has exited")

func (m *member) await(ctx context.Context) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if !m.process.Running() {
			return errExited
		}
		m.client.ActiveConnection().ResetConnectBackoff()
		attempt, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		_, err = m.client.Get(attempt, "health")
		cancel()
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s does not answer: %w", m.name, err)
}

func kill(members ...*member) {
	for _, m := range members {
		if m.process != nil {
			m.process.Kill()
			_ = m.client.Close() // it reports its own cancellation
			m.process = nil
		}
	}
}

// kill is for members that may be a whole cluster of one. There etcd 3.4 answers a write before it has logged it, so
// a kill can lose it. Another request through raft shows that it has been logged.
func (c *cluster) kill(members ...*member) {
	if c.version == rig.Etcd34 && len(c.members) == 1 {
		c.retry(func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.AlarmList(ctx)
			return err
		})
	}
	kill(members...)
}

func (c *cluster) running() []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.process == nil })
}

// retry is for a request that is safe to repeat, as one is lost when a busy machine makes the members elect a new leader.
func (c *cluster) retry(request func(context.Context, *clientv3.Client) error) {
	c.t.Helper()
	var err error
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
		err = request(ctx, c.running()[0].client)
		cancel()
		if err == nil {
			return
		}
	}
	c.t.Fatal(err)
}

func (c *cluster) leader() (leader *member) {
	c.retry(func(ctx context.Context, _ *clientv3.Client) error {
		for _, m := range c.running() {
			if status, err := m.client.Status(ctx, m.url); err == nil && status.Leader == status.Header.MemberId {
				leader = m
				return nil
			}
		}
		return errors.New("there is no leader")
	})
	return leader
}

// backup is a snapshot, with the history that it is of.
type backup struct {
	path     string
	of       *history
	revision int64
}

func (c *cluster) save() backup {
	b := backup{filepath.Join(c.backups(), fmt.Sprintf("nightly-%02d.db", c.next())), c.history, c.revision}
	c.retry(func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.Get(ctx, "health"); err != nil {
			return err
		}
		stream, err := client.Snapshot(ctx)
		if err != nil {
			return err
		}
		data, err := io.ReadAll(stream)
		return errors.Join(err, stream.Close(), os.WriteFile(b.path, data, 0o600))
	})
	c.step("saved %s at revision %d", filepath.Base(b.path), b.revision)
	return b
}

// restore starts a cluster from a backup. With the same members it has the same cluster ID.
func (w *world) restore(b backup, members []*member, bump int64) *cluster {
	c := &cluster{world: w, history: b.of.forkAt(b.revision), members: members, holder: w.unique(), restored: true}
	for _, m := range members {
		args := append([]string{b.path}, c.identity(m)...)
		if bump > 0 {
			// etcd 3.4 has no flag for it, and loads what a later etcdutl has restored.
			rig.RestoreSnapshot(w.t, rig.Etcd37, append(args, fmt.Sprint("--bump-revision=", bump), "--mark-compacted")...)
		} else {
			rig.RestoreSnapshot(w.t, w.version, args...)
		}
	}
	c.revision += bump
	c.logged = c.revision
	c.start(members...)
	return c
}
