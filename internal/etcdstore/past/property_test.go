package past_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
)

var soak = flag.Bool("soak", false, "run the property test with many seeds")

// workload writes to a real cluster at random. Its requests may fail: the truth comes from a watch.
type workload struct {
	*truth
	*rand.Rand
	members []*membertest.Member
	// seen has the mod revisions that each key has been read at, so that a compare can be stale.
	seen   map[string][]int64
	leases []clientv3.LeaseID
	// odd is the share, in percent, of requests in shapes that the API server never sends.
	odd int
}

func newWorkload(t testing.TB, seed uint64, members, odd int) *workload {
	return &workload{truth: &truth{t: t}, Rand: rand.New(rand.NewPCG(seed, 13)), members: membertest.Start(t, members), seen: map[string][]int64{}, odd: odd}
}

func (w *workload) member() *membertest.Member { return w.members[w.IntN(len(w.members))] }

// key is one of a few that change all the time, or of many that seldom do.
func (w *workload) key() string {
	if w.IntN(2) == 0 {
		return fmt.Sprint("/hot/", w.IntN(5))
	}
	return fmt.Sprintf("/cold/%d/%d", w.IntN(8), w.IntN(8))
}

func (w *workload) put(key string) clientv3.Op {
	value := fmt.Sprint(w.IntN(1000), strings.Repeat("x", w.IntN(300)))
	if len(w.leases) > 0 && w.IntN(6) == 0 {
		return clientv3.OpPut(key, value, clientv3.WithLease(w.leases[max(0, len(w.leases)-1-w.IntN(4))]))
	}
	return clientv3.OpPut(key, value)
}

// revisionOf is mostly a key's current mod revision, and sometimes one that it had earlier.
func (w *workload) revisionOf(ctx context.Context, key string) int64 {
	if seen := w.seen[key]; len(seen) > 0 && w.IntN(8) == 0 {
		return seen[max(0, len(seen)-1-w.IntN(3))]
	}
	var revision int64
	if reply, err := w.member().Client.Get(ctx, key); err == nil && len(reply.Kvs) > 0 {
		revision = reply.Kvs[0].ModRevision
	}
	w.seen[key] = append(w.seen[key], revision)
	return revision
}

// likeAPIServer creates, updates or deletes one key if it has not changed.
func (w *workload) likeAPIServer(ctx context.Context) clientv3.Op {
	key := w.key()
	revision, op := w.revisionOf(ctx, key), w.put(key)
	if revision != 0 && w.IntN(4) == 0 {
		op = clientv3.OpDelete(key)
	}
	return clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", revision)}, []clientv3.Op{op}, []clientv3.Op{clientv3.OpGet(key)})
}

func (w *workload) oddCompare(ctx context.Context) clientv3.Cmp {
	key, relation := w.key(), []string{"=", "!=", "<", ">"}[w.IntN(4)]
	switch w.IntN(7) {
	case 0:
		return clientv3.Compare(clientv3.Version(key), relation, w.IntN(4))
	case 1:
		return clientv3.Compare(clientv3.CreateRevision(key), relation, w.revisionOf(ctx, key))
	case 2:
		return clientv3.Compare(clientv3.Value(key), relation, "5")
	case 3:
		return clientv3.Compare(clientv3.LeaseValue(key), relation, 0)
	case 4:
		return clientv3.Compare(clientv3.ModRevision(key[:len(key)-1]), relation, w.revisionOf(ctx, key)).WithPrefix()
	case 5:
		return clientv3.Compare(clientv3.ModRevision(key), relation, w.Int64N(w.newest+50))
	}
	return clientv3.Compare(clientv3.ModRevision(key), "=", w.revisionOf(ctx, key))
}

func (w *workload) oddOp(ctx context.Context, depth int) clientv3.Op {
	switch key, kind := w.key(), w.IntN(16); {
	case kind < 4:
		return w.put(key)
	case kind < 6:
		return clientv3.OpDelete(key)
	case kind == 6:
		return clientv3.OpDelete(key[:len(key)-1], clientv3.WithPrefix())
	case kind == 7:
		return clientv3.OpPut(key, "", clientv3.WithIgnoreValue())
	case kind == 8:
		return clientv3.OpPut(key, "kept lease", clientv3.WithIgnoreLease())
	case kind == 9 || depth == 2:
		return clientv3.OpGet(key, clientv3.WithRev(w.Int64N(w.newest+50)))
	}
	var compares []clientv3.Cmp
	var branches [2][]clientv3.Op
	for range w.IntN(3) {
		compares = append(compares, w.oddCompare(ctx))
	}
	for range 1 + w.IntN(4) {
		branch := &branches[w.IntN(3)/2]
		*branch = append(*branch, w.oddOp(ctx, depth+1))
	}
	return clientv3.OpTxn(compares, branches[0], branches[1])
}

func (w *workload) write(requests int) {
	for range requests {
		ctx, cancel := context.WithTimeout(w.t.Context(), 3*time.Second)
		switch client, kind := w.member().Client, w.IntN(100); {
		case kind < 3:
			if lease, err := client.Grant(ctx, 3600); err == nil {
				w.leases = append(w.leases, lease.ID)
			}
		case kind < 5 && len(w.leases) > 0:
			_, _ = client.Revoke(ctx, w.leases[max(0, len(w.leases)-1-w.IntN(6))])
		case w.IntN(100) < w.odd:
			_, _ = client.Do(ctx, w.oddOp(ctx, 0))
		default:
			_, _ = client.Do(ctx, w.likeAPIServer(ctx))
		}
		cancel()
	}
}

func (w *workload) compact() {
	w.catchUp(w.member())
	_, _ = w.member().Client.Compact(w.t.Context(), w.newest-w.Int64N(10))
}

func (w *workload) restart() {
	m := w.member()
	m.Stop()
	membertest.Resume(m)
}

// outOfSpace writes under the alarm that refuses puts.
func (w *workload) outOfSpace() {
	alarm := func(action etcdserverpb.AlarmRequest_AlarmAction) {
		request := &etcdserverpb.AlarmRequest{Action: action, MemberID: 1, Alarm: etcdserverpb.AlarmType_NOSPACE}
		for range 20 {
			if _, err := w.member().Etcd.Server.Alarm(w.t.Context(), request); err == nil {
				return
			}
		}
		w.t.Fatal("the alarm cannot be set")
	}
	alarm(etcdserverpb.AlarmRequest_ACTIVATE)
	w.write(60)
	alarm(etcdserverpb.AlarmRequest_DEACTIVATE)
}

// replaceLeader leaves in the leader's log a put that no other member has, and has the others replace it.
func (w *workload) replaceLeader() {
	i := slices.IndexFunc(w.members, func(m *membertest.Member) bool { return m.Etcd.Server.Leader() == m.Etcd.Server.MemberID() })
	if i < 0 || len(w.members) == 1 {
		return
	}
	leader, others := w.members[i], slices.Delete(slices.Clone(w.members), i, i+1)
	for _, m := range others {
		m.Etcd.Server.HardStop()
	}
	ctx, cancel := context.WithTimeout(w.t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := leader.Client.Put(ctx, "/hot/0", "never committed"); err == nil {
		w.t.Fatal("a put was committed without a quorum")
	}
	for _, m := range w.members {
		m.Stop()
	}
	membertest.Resume(others...)
	all := w.members
	w.members = others
	w.write(10)
	w.members = all
	membertest.Resume(leader)
}

func TestReplayEqualsRealEtcd(t *testing.T) {
	// With 114, inference stops at its last round. With 130, one request puts a key and deletes it again.
	seeds := []uint64{0, 1, 2, 3, 114, 130}
	if *soak {
		seeds = make([]uint64, 200)
		for i := range seeds {
			seeds[i] = uint64(i)
		}
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			members, odd := []int{1, 1, 1, 3}[seed%4], []int{0, 10, 50, 20}[seed%4]
			w := newWorkload(t, seed, members, odd)
			backups := t.TempDir()
			w.write(200)
			w.compact()
			early := w.member().Save(filepath.Join(backups, "early.db"))
			events := []func(){w.compact, w.restart, w.replaceLeader, w.outOfSpace, w.compact}
			w.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
			var based int64
			for i, event := range events {
				w.write(120)
				if event(); i == 2 {
					m := w.member()
					w.catchUp(m)
					m.Save(filepath.Join(backups, "late.db"))
					based = w.newest
				}
			}
			w.write(40)
			for _, m := range w.members {
				w.catchUp(m)
			}
			w.forget(w.members[0])

			for _, m := range w.members {
				p := open(t, w.members[0].Live, m.Dir)
				w.checkExact(t, p, 1)
				if notes := p.Notes(); len(notes) > 0 {
					t.Errorf("a sound WAL has the notes %v", notes)
				}
			}
			m := w.members[0]
			cut, _ := m.CopyWAL(1)
			w.checkExact(t, open(t, m.Live, cut, backups), based)
			for purged := 1; purged < len(m.WALFiles()); purged += 2 {
				cut, _ := m.CopyWAL(purged)
				withHead := w.checkHonest(t, open(t, m.Live, cut))
				alone := w.checkHonest(t, open(t, nil, cut))
				withOld := w.checkHonest(t, open(t, nil, cut, early))
				t.Logf("without %d files: %+v; alone: %+v; with an old backup: %+v", purged, withHead, alone, withOld)
				if odd == 0 && purged == 1 && withHead.proved < 4*withHead.unproved+100 {
					t.Errorf("of requests like the API server's, too few were proved: %+v", withHead)
				}
			}
			m.Stop()
			w.checkExact(t, open(t, nil, m.Dir), 1)
		})
	}
}
