//go:build e2e

package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// world is one cluster, and all that its other histories have left lying about.
type world struct {
	t *testing.T
	*rand.Rand
	version rig.EtcdVersion
	dir     string
	score   *score
	counter int
	clock   time.Time

	// meanwhile, if not nil, is called every few writes.
	meanwhile func(*cluster)

	own *cluster
	// others are the clones, and the histories that were abandoned. Their folders are still there.
	others []*cluster
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// step is shown for a seed that fails.
func (w *world) step(format string, args ...any) {
	w.t.Helper()
	w.t.Logf(format, args...)
}

func (w *world) next() int {
	w.counter++
	return w.counter
}

func (w *world) unique() string { return fmt.Sprintf("%016x", w.Uint64()) }

func (w *world) newPath(kind string) string {
	return filepath.Join(w.dir, fmt.Sprint(kind, "-", w.next()))
}

// backups has those of every history, as a shared bucket or a folder that outlived a rollback does.
func (w *world) backups() string { return filepath.Join(w.dir, "backups") }

// begin runs a cluster through some disasters. The first is chosen by the seed itself, so that a few seeds have them all.
func (w *world) begin(seed uint64) {
	w.must(os.Mkdir(w.backups(), 0o700))
	w.clock = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	disasters := []func(){w.partition, w.forceNewCluster, w.rollBack, w.clone, w.purge, w.alarms, w.restart, w.stranger, w.rebuild}
	first := int(seed % uint64(len(disasters)))
	size := 1
	if first < 2 || w.IntN(5) == 0 {
		size = 3
	}
	w.own = w.newCluster(size)
	for n := range 1 + w.IntN(3) {
		if w.IntN(2) == 0 {
			w.own.save()
			w.own.work()
		}
		if n > 0 {
			first = w.IntN(len(disasters))
		}
		disasters[first]()
		w.own.work()
		if w.IntN(2) == 0 {
			w.own.deleteRange()
		}
		if w.IntN(2) == 0 {
			w.own.compact(false)
		}
	}
}

func (w *world) newCluster(size int) *cluster {
	c := &cluster{world: w, history: &history{revision: 1, logged: 1}, holder: w.unique()}
	for i := range size {
		c.members = append(c.members, w.newMember(fmt.Sprint("m", i)))
	}
	w.step("started %d members, the first in %s", size, filepath.Base(c.members[0].dir))
	c.start(c.members...)
	c.send(claimKey, func(write) string { return c.object("PersistentVolumeClaim", c.unique(), "") })
	c.work()
	return c
}

func (w *world) restart() {
	c := w.own
	m := c.members[w.IntN(len(c.members))]
	w.step("killed %s at revision %d", m.name, c.revision)
	c.kill(m)
	if len(c.members) > 1 {
		c.work()
	}
	c.start(m)
	if w.IntN(2) == 0 {
		c.holder = w.unique()
	}
	if w.version == rig.Etcd34 && w.IntN(4) == 0 {
		w.writeV2()
	}
}

func (w *world) writeV2() {
	w.own.retry(func(ctx context.Context, client *clientv3.Client) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, client.Endpoints()[0]+"/v2/keys/network?value=kept", nil)
		w.must(err)
		reply, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
		if err != nil {
			return err
		}
		return reply.Body.Close()
	})
	w.own.inexact = true
	w.step("wrote to the v2 store")
}

// depose cuts the leader off while it takes requests, and lets the others go on without it.
func (w *world) depose() *member {
	c := w.own
	leader := c.leader()
	others := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m == leader })
	kill(others...)
	c.sendUnanswered(leader)
	kill(leader)
	c.start(others...)
	c.resolve()
	w.step("deposed %s at revision %d", leader.name, c.revision)
	for range 1 + w.IntN(5) {
		c.putSecret("/registry/secrets/since/" + w.unique())
	}
	return leader
}

func (w *world) partition() {
	if len(w.own.members) > 1 {
		w.own.start(w.depose())
	}
}

// forceNewCluster follows a power cut. The survivor may lack the last writes, which the new history then lacks too.
func (w *world) forceNewCluster() {
	old := w.own
	if len(old.members) == 1 {
		return
	}
	survivor := old.members[w.IntN(len(old.members))]
	if w.IntN(3) > 0 {
		// etcd flushes its database every 100 ms. It then has an entry that its WAL does not yet call committed.
		time.Sleep(250 * time.Millisecond)
	}
	old.kill(old.members...)
	c := *old
	old.members = slices.DeleteFunc(slices.Clone(old.members), func(m *member) bool { return m == survivor })
	c.members, c.holder, c.disputed = []*member{survivor}, w.unique(), true
	c.launch(survivor, "--force-new-cluster")
	if err := survivor.await(w.t.Context()); err != nil {
		w.t.Skipf("etcd itself did not survive --force-new-cluster: %v", err)
	}
	c.retry(func(ctx context.Context, client *clientv3.Client) error {
		reply, err := client.Get(ctx, "health")
		if err == nil {
			c.history = old.forkAt(reply.Header.Revision)
		}
		return err
	})
	c.logged, c.discarded = old.logged, old.discarded
	w.step("forced a new cluster on %s, at revision %d of %d", survivor.name, c.revision, old.revision)
	w.own, w.others = &c, append(w.others, old)
}

func (w *world) rollBack() {
	old := w.own
	monday := old.save()
	old.work()
	old.work()
	if w.IntN(2) == 0 {
		old.compact(false)
	}
	old.save()
	w.replace(monday)
}

// rebuild restores the cluster's newest state, as the runbooks do. Its old folder, which has lost its database, is then its past.
func (w *world) rebuild() {
	old := w.own
	// The old log is to be the longer one, so that it has the new one's indexes too.
	for range 3 {
		old.work()
	}
	old.renew()
	newest := old.save()
	w.replace(newest)
	old.rebuiltAs = w.own
	w.must(os.Remove(newest.path))
	w.must(os.Remove(filepath.Join(old.members[0].dir, "member", "snap", "db")))
}

// replace restores a backup under the same names, and so with the same cluster ID.
func (w *world) replace(from backup) {
	old := w.own
	old.kill(old.members...)
	var members []*member
	for _, m := range old.members {
		members = append(members, &member{name: m.name, dir: w.newPath("member"), peer: m.peer, url: m.url})
	}
	bump := int64(0)
	if w.IntN(2) == 0 && w.version == rig.Etcd37 {
		bump = 1_000_000_000
	}
	w.step("restored from revision %d to %d, bumped by %d, in %s", old.revision, from.revision, bump, filepath.Base(members[0].dir))
	w.own, w.others = w.restore(from, members, bump), append(w.others, old)
}

// clone makes a staging copy, which may write the same keys at the same revisions, and may have no controller manager yet.
func (w *world) clone() {
	origin := w.own.save()
	staging := w.restore(origin, []*member{w.newMember("staging")}, 0)
	w.step("cloned at revision %d, in %s", origin.revision, filepath.Base(staging.members[0].dir))
	const key = "/registry/secrets/ns0/password"
	staging.putSecret(key)
	if w.IntN(2) == 0 {
		staging.work()
	}
	staging.save()
	staging.kill(staging.members...)
	w.others = append(w.others, staging)
	w.own.putSecret(key)
	if w.IntN(2) == 0 {
		w.purge()
	}
	w.own.send(key, func(write) string { return "" })
}

// stranger is another cluster altogether.
func (w *world) stranger() {
	other := w.newCluster(1)
	other.save()
	other.kill(other.members...)
	w.others = append(w.others, other)
}

// purge fills a WAL file with requests that write nothing. etcd removes the file before it when it next starts.
func (w *world) purge() {
	c := w.own
	filler := strings.Repeat("f", 8_100_000)
	for range 8 {
		c.retry(func(ctx context.Context, client *clientv3.Client) error {
			_, err := guarded(ctx, client, write{key: "/filler", value: filler}, 1)
			return err
		})
	}
	c.logged, c.purged = c.revision, true
	c.work()
	c.compact(false)
	for _, m := range c.members {
		w.must(m.await(w.t.Context()))
	}
	c.kill(c.members...)
	c.start(c.members...)
	for _, m := range c.members {
		for deadline := time.Now().Add(time.Second); len(walFiles(m.dir)) > 1 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	w.step("purged the WAL up to revision %d; %d files are left", c.logged, len(walFiles(c.members[0].dir)))
}

// alarms writes in the two ways on which etcd's releases differ.
func (w *world) alarms() {
	c := w.own
	if len(c.members) > 1 {
		return // a request that is lost in an election could not be told from one that was refused
	}
	alarm := func(action etcdserverpb.AlarmRequest_AlarmAction, kind etcdserverpb.AlarmType) {
		c.retry(func(ctx context.Context, client *clientv3.Client) error {
			_, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, &etcdserverpb.AlarmRequest{Action: action, MemberID: 1, Alarm: kind})
			return err
		})
	}
	alarm(etcdserverpb.AlarmRequest_ACTIVATE, etcdserverpb.AlarmType_NOSPACE)
	if w.IntN(2) == 0 {
		c.try(func(key, value string) clientv3.Op {
			return clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut(key, value)}, nil)}, nil)
		})
	} else {
		alarm(etcdserverpb.AlarmRequest_ACTIVATE, etcdserverpb.AlarmType_CORRUPT)
		alarm(etcdserverpb.AlarmRequest_DEACTIVATE, etcdserverpb.AlarmType_CORRUPT)
		c.try(func(key, value string) clientv3.Op { return clientv3.OpPut(key, value) })
	}
	alarm(etcdserverpb.AlarmRequest_DEACTIVATE, etcdserverpb.AlarmType_NOSPACE)
	c.disputed = true
}

// crash ends the cluster, at a moment that leaves its members' logs in different states.
func (w *world) crash() {
	c := w.own
	c.putSecret("/registry/secrets/last/" + w.unique())
	switch kind := w.IntN(4); {
	case len(c.members) == 1 && kind == 0:
		w.alarms()
		// No later compare shows what became of that write, and only from 3.7 on does the version tell.
		c.undecidable = w.version == rig.Etcd34
	case len(c.members) == 1:
	case kind == 0:
		c.behind = c.members[w.IntN(3)]
		kill(c.behind)
		c.work()
	case kind == 1:
		leader := c.leader()
		kill(slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m == leader })...)
		c.sendUnanswered(leader)
	default:
		c.behind = w.depose()
	}
	c.kill(c.members...)
	w.step("crashed at revision %d", c.revision)
}
