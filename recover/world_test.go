package recover_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const demo = "../e2e/testdata/demo.db.gz"

type layer int

const (
	onDisk layer = iota
	inEtcd
)

// faults numbers the calls that an operation makes, and lets a test decide the fate of each.
type faults struct {
	mu    sync.Mutex
	calls []string
	fails func(n int, where layer) bool
}

func (f *faults) next(where layer, name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, name)
	return f.fails != nil && f.fails(len(f.calls)-1, where)
}

// world is an etcd and a state folder. Whatever a test does in it, each transaction is held to the promise.
type world struct {
	*etcdtest.Etcd
	t      *testing.T
	faults *faults
	disk   *disk
	store  *registry.Store
	past   *cluster.Index
	// shown is what the newest run was allowed to do.
	shown *approvalOracle
}

func demoWorld(t *testing.T) *world {
	return newWorld(t, etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, demo)}))
}

// renewLeases keeps the Events, which would expire after an hour.
func (w *world) renewLeases() {
	leases, err := w.Client.Leases(w.t.Context())
	must(w.t, err)
	for _, lease := range leases.Leases {
		_, err := w.Client.KeepAliveOnce(w.t.Context(), lease.ID)
		must(w.t, err)
	}
}

func newWorld(t *testing.T, etcd *etcdtest.Etcd) *world {
	w := &world{Etcd: etcd, t: t, faults: &faults{}}
	w.disk = newDisk(t.TempDir(), w.faults)
	var err error
	w.store, err = registry.Open(t.Context(), &server{etcd.Live, w.faults, w.checkPromise}, registry.Options{Prefixes: []string{registry.DefaultPrefix}})
	must(t, err)
	return w
}

func (w *world) state() backup.State {
	return backup.State{Dir: filepath.Join(w.disk.root, "state"), Disk: w.disk}
}

func (w *world) forgetState() {
	w.disk.surviving = map[string]*inode{}
	w.disk.cutPower(w.t)
}

// rescuer accepts the guards that a healthy object meets, so that tests reach the writes. It saves no snapshot.
func (w *world) rescuer() recover.Rescuer {
	r := recover.Rescuer{Store: w.store, State: w.state(), Reason: "test", NoSnapshot: true, Confirm: func(string) error { return nil }}
	r.Guards.RetainVolumes = true
	r.Show = func(preview recover.Preview) { w.shown = newApprovalOracle(w, preview.Approved) }
	for _, guard := range []plan.Guard{plan.NotStuck, plan.NodeAlive, plan.VolumeInUse} {
		r.Guards.Accept = append(r.Guards.Accept, plan.Acceptance{Guard: guard})
	}
	return r
}

func (w *world) now() *registry.Store {
	store, err := w.store.At(w.t.Context(), 0)
	must(w.t, err)
	return store
}

func (w *world) apply(request plan.Request) recover.Result {
	w.t.Helper()
	result, err := w.rescuer().Apply(w.t.Context(), request)
	must(w.t, err)
	return result
}

func (w *world) undo(id string) {
	w.t.Helper()
	if result, err := w.rescuer().Undo(w.t.Context(), id); err != nil {
		w.t.Fatalf("undo %s: %v %v", id, err, result.Objections)
	}
}

// checkPromise wants every key that txn may change to lie within the plan that was shown. And it wants,
// in what would survive a power cut, an intent and the very bytes of each.
func (w *world) checkPromise(txn etcdstore.Txn) {
	image, err := os.MkdirTemp(filepath.Dir(w.disk.root), "image")
	must(w.t, err)
	defer func() { must(w.t, os.RemoveAll(image)) }()
	w.disk.writeSurvivors(w.t, image)
	state := backup.State{Dir: filepath.Join(image, "state")}
	log, err := audit.Read(state.Dir)
	must(w.t, err)
	entries, intended := map[string][]backup.Entry{}, map[string]bool{}
	for _, operation := range log.Operations() {
		if operation.Status != audit.Unfinished {
			continue
		}
		must(w.t, state.ReadBackup(operation, func(e backup.Entry) { entries[e.Key] = append(entries[e.Key], e) }))
		for _, intent := range operation.Intents {
			for _, change := range intent.Changes {
				intended[change.Key] = true
			}
		}
	}
	now := w.keys()
	for _, write := range txn.Writes {
		kv := now[write.Key]
		if kv.ModRevision != write.ModRevision {
			continue // etcd will refuse it
		}
		if !w.shown.allows(write, now) {
			w.t.Errorf("%s is about to change, and is neither among the keys that were shown nor in a sweep: %v", write.Key, w.shown.Sweeps)
		}
		if !intended[write.Key] || !slices.ContainsFunc(entries[write.Key], func(e backup.Entry) bool {
			if e.Before == nil {
				return kv.ModRevision == 0
			}
			return bytes.Equal(e.Before.Value, kv.Value) && e.Before.Lease == kv.Lease && e.Before.ModRevision == kv.ModRevision
		}) {
			w.t.Errorf("%s is about to change, and its bytes or the intent are not safely on disk", write.Key)
		}
	}
}

func (w *world) operations() []*audit.Operation {
	w.t.Helper()
	verification, err := w.state().Verify("")
	must(w.t, err)
	if len(verification.Problems) > 0 {
		w.t.Fatalf("the state folder looks tampered with: %v", verification.Problems)
	}
	log, err := audit.Read(w.state().Dir)
	must(w.t, err)
	return log.Operations()
}

type keys map[string]etcdstore.KeyValue

func (w *world) keys() keys {
	reply, err := w.Client.Get(w.t.Context(), "\x00", clientv3.WithFromKey())
	must(w.t, err)
	all := keys{}
	for _, kv := range reply.Kvs {
		all[string(kv.Key)] = etcdstore.KeyValue{Key: string(kv.Key), Value: kv.Value, Lease: kv.Lease, ModRevision: kv.ModRevision}
	}
	return all
}

// differences lists the keys whose existence, bytes or lease match none of the others.
func (k keys) differences(others ...keys) (differing []string) {
	every := maps.Clone(k)
	for _, other := range others {
		maps.Copy(every, other)
	}
	for key := range every {
		if !slices.ContainsFunc(others, func(other keys) bool {
			return other[key].Key == k[key].Key && bytes.Equal(other[key].Value, k[key].Value) && other[key].Lease == k[key].Lease
		}) {
			differing = append(differing, key)
		}
	}
	slices.Sort(differing)
	return differing
}

func (w *world) want(when string, allowed ...keys) {
	w.t.Helper()
	if differing := w.keys().differences(allowed...); len(differing) > 0 {
		w.t.Fatalf("%s, these keys are wrong: %v", when, differing)
	}
}

func (w *world) reset(to keys) {
	for _, key := range w.keys().differences(to) {
		if kv, ok := to[key]; !ok {
			w.Delete(key)
		} else {
			_, err := w.Client.Put(w.t.Context(), key, string(kv.Value), clientv3.WithLease(clientv3.LeaseID(kv.Lease)))
			must(w.t, err)
		}
	}
}

// targets reads "TYPE/NAME [NAMESPACE]".
func targets(t *testing.T, text string) []registry.Target {
	name, namespace, _ := strings.Cut(text, " ")
	parsed, err := registry.ParseTargets([]string{name}, namespace)
	must(t, err)
	return parsed
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
