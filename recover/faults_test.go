package recover_test

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

var soak = flag.Bool("soak", false, "run every fault at every call, and many more seeds")

type command func(context.Context, recover.Rescuer) (recover.Result, error)

func applying(request plan.Request) command {
	return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) { return r.Apply(ctx, request) }
}

// everyKindOfPlan prepares a demo cluster, and returns the command to try on it.
var everyKindOfPlan = map[string]func(w *world) command{
	"delete": func(w *world) command { return applying(plan.Delete{Targets: targets(w.t, "ns/shop")}) },
	"delete orphan": func(w *world) command {
		return applying(plan.Delete{Targets: targets(w.t, "deploy/web shop"), Orphan: true})
	},
	"delete on a fenced node": func(w *world) command {
		request := plan.Delete{Targets: targets(w.t, "pod/db-0 ledger")}
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) {
			r.Guards.Fenced = []string{"node-d"}
			return r.Apply(ctx, request)
		}
	},
	"delete bulk": func(*world) command {
		return applying(plan.Delete{Selection: &plan.Selection{Type: "events", AllNamespaces: true}})
	},
	"undo": func(w *world) command {
		id := w.apply(plan.Delete{Targets: targets(w.t, "ns/shop")}).Operation
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) { return r.Undo(ctx, id) }
	},
	"restore": func(w *world) command {
		for key := range w.keys() {
			if strings.Contains(key+"/", "/shop/") || strings.Contains(key, "pv-shop") {
				w.Delete(key)
			}
		}
		return applying(plan.Restore{From: w.demoAsPast(), File: "demo.db", Targets: targets(w.t, "ns/shop")})
	},
	"restore field": func(w *world) command {
		w.apply(w.patch("cm/settings shop", `{"data": {"greeting": "changed", "added": "stays"}}`))
		return applying(plan.Restore{From: w.demoAsPast(), File: "demo.db", Targets: targets(w.t, "cm/settings shop"), Fields: []string{"data.greeting"}})
	},
	"restore overwrite": func(w *world) command {
		w.apply(w.patch("cm/settings shop", `{"data": {"greeting": "changed"}}`))
		request := plan.Restore{From: w.demoAsPast(), File: "demo.db", Targets: targets(w.t, "cm/settings shop")}
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) {
			r.Guards.Overwrite = true
			return r.Apply(ctx, request)
		}
	},
	"restore copy": func(w *world) command {
		return applying(plan.Restore{From: w.demoAsPast(), File: "demo.db", Targets: targets(w.t, "ns/shop"), ToNamespace: "shop-then"})
	},
	"restore all": func(w *world) command {
		for key := range w.keys() {
			if strings.Contains(key, "/shop/web") || strings.Contains(key, "/shop/draining") {
				w.Delete(key)
			}
		}
		return applying(plan.Restore{From: w.demoAsPast(), File: "demo.db", Selection: &plan.Selection{Type: plan.AllTypes, Namespace: "shop"}})
	},
	"undelete": func(w *world) command {
		w.apply(plan.Delete{Targets: targets(w.t, "ns/payments-prod")})
		return applying(w.find(timeline.Search{Keys: []string{"/registry/namespaces/payments-prod"}}))
	},
	"undelete at a revision": func(w *world) command {
		before := w.Put(settings, w.keys()[settings].Value)
		w.apply(w.patch("cm/settings shop", `{"data": {"greeting": "changed"}}`))
		request := w.find(timeline.Search{Keys: []string{settings}, Revision: before})
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) {
			r.Guards.Overwrite = true
			return r.Apply(ctx, request)
		}
	},
	"cancel-delete many": func(*world) command {
		return applying(plan.CancelDelete{Selection: &plan.Selection{Type: "pv"}})
	},
	"revert": func(w *world) command {
		found := w.find(timeline.Search{Window: timeline.Window{Since: w.applyBadly()}, Reverts: true})
		w.Delete("/registry/leases/kube-system/kube-scheduler") // its time differs in each trial
		return applying(plan.Revert{Undelete: found, Clock: func() time.Time { return time.Unix(2e9, 0) }})
	},
	"cancel-delete": func(w *world) command { return applying(plan.CancelDelete{Targets: targets(w.t, "ns/payments")}) },
	"remove-finalizer": func(w *world) command {
		return applying(plan.RemoveFinalizer{Targets: targets(w.t, "svc/edge payments"), Finalizer: "lb.example.com/release"})
	},
	"edit": func(w *world) command { return applying(w.patch("cm/settings shop", `{"data": {"a": "b"}}`)) },
	"apply": func(w *world) command {
		request := plan.Delete{Targets: targets(w.t, "ns/payments")}
		approval := w.planOut(applying(request))
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) {
			r.Approval = approval
			return r.Apply(ctx, request)
		}
	},
	"free-space": func(*world) command {
		return func(ctx context.Context, r recover.Rescuer) (recover.Result, error) { return r.FreeSpace(ctx) }
	},
}

// find searches the history up to now, which later writes to etcd do not change.
func (w *world) find(search timeline.Search) plan.Undelete {
	// A snapshot of kine has no history.
	var after etcdstore.Source = w.Live
	if !w.Live.IsKine() {
		after = etcdtest.Open(w.t, w.Save())
	}
	record, err := past.Open(w.t.Context(), past.Options{Head: after})
	must(w.t, err)
	w.t.Cleanup(func() { must(w.t, record.Close()) })
	store, err := registry.Open(w.t.Context(), after, registry.Options{})
	must(w.t, err)
	found, err := timeline.FindDeleted(w.t.Context(), store, record, search)
	must(w.t, err)
	request, err := plan.NewUndelete(w.t.Context(), store, search, found)
	must(w.t, err)
	return request
}

// applyBadly changes, deletes and creates objects, one of them with a finalizer. It gives a time just before that.
func (w *world) applyBadly() time.Time {
	w.beat(time.Now().Add(-time.Microsecond))
	since := time.Now()
	w.beat(since)
	w.apply(w.patch("cm/settings shop", `{"data": {"greeting": "changed"}}`))
	w.Delete("/registry/secrets/shop/db-password")
	const created = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":%[1]q,"uid":%[1]q,"finalizers":[%s]}}`
	w.Put("/registry/configmaps/shop/plain", fmt.Appendf(nil, created, "plain", ""))
	w.Put("/registry/configmaps/shop/held", fmt.Appendf(nil, created, "held", `"example.com/keep"`))
	return since
}

func (w *world) patch(target, patch string) plan.Edit {
	edit, err := plan.StartEdit(w.t.Context(), w.now(), targets(w.t, target)[0])
	must(w.t, err)
	must(w.t, edit.Patch([]byte(patch)))
	return edit
}

func (w *world) demoAsPast() *cluster.Index {
	if w.past == nil {
		store, err := registry.Open(w.t.Context(), etcdtest.Open(w.t, etcdtest.Gunzip(w.t, demo)), registry.Options{})
		must(w.t, err)
		w.past, err = plan.LoadPast(w.t.Context(), store)
		must(w.t, err)
	}
	return w.past
}

// fault is what happens at one call of an operation.
type fault struct {
	name string
	// fails decides the fate of that call, which is the first, and of those after it.
	fails    func(first bool, where, began layer, interrupt func()) bool
	powerCut bool
}

var faultKinds = []fault{
	{name: "one call fails", fails: func(first bool, _, _ layer, _ func()) bool { return first }},
	{name: "the disk stays full or etcd stays away", fails: func(_ bool, where, began layer, _ func()) bool { return where == began }},
	{name: "the power is cut", powerCut: true, fails: func(bool, layer, layer, func()) bool { return true }},
	{name: "Ctrl-C", fails: func(_ bool, _, _ layer, interrupt func()) bool {
		interrupt()
		return false
	}},
}

// TestEveryFault fails each call of each kind of plan in turn. After each, the status must be true,
// the log must not look tampered with, and both undo and running the command again must work.
// The quick form tries one pairing of fault and way out at most calls, and -soak all eight at every call.
func TestEveryFault(t *testing.T) {
	t.Parallel()
	tryEveryFault(t, demoWorld)
}

func tryEveryFault(t *testing.T, newWorld func(*testing.T) *world) {
	var injected atomic.Int64
	// All at once, whatever the number of cores: they mostly wait for etcd's watch to catch up.
	var kinds sync.WaitGroup
	for name, prepare := range everyKindOfPlan {
		kinds.Go(func() {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t)
				trial := newTrial(w, prepare)
				for at := range trial.calls {
					if *soak {
						w.renewLeases()
					}
					for pairing := range 2 * len(faultKinds) {
						if !t.Failed() && (*soak || pairing == (at+len(name))%(3*len(faultKinds)+1)) {
							trial.try(at, faultKinds[pairing/2], pairing%2 == 0)
							injected.Add(1)
						}
					}
				}
			})
		})
	}
	kinds.Wait()
	t.Logf("%d faults", injected.Load())
}

type trial struct {
	*world
	prepare func(*world) command
	// start is the cluster before prepare. The others are what a run with no fault passes through.
	start, before, done, undone keys
	calls                       []string
}

func newTrial(w *world, prepare func(*world) command) *trial {
	// Looking up when a missing namespace went takes dozens of reads that are all alike.
	w.Put("/registry/namespaces/old-team", w.keys()["/registry/namespaces/default"].Value)
	for key := range w.keys() {
		if regexp.MustCompile("role|flowschema|prioritylevel|apiservices|kube-system/").MatchString(key) {
			w.Delete(key) // two thirds of the keys, which play no part
		}
	}
	tr := &trial{world: w, prepare: prepare, start: w.keys()}
	run, r := prepare(w), w.rescuer()
	r.NoSnapshot = false
	tr.before, w.faults.calls = w.keys(), nil
	result, err := run(w.t.Context(), r)
	must(w.t, err)
	tr.calls, tr.done = slices.Clone(w.faults.calls), w.keys()
	if result.Undoable {
		if len(tr.done.differences(tr.before)) == 0 {
			w.t.Fatal("the plan changes nothing")
		}
		w.undo(result.Operation)
	}
	tr.undone = w.keys()
	for _, key := range tr.undone.differences(tr.before) {
		if key != "/registry/persistentvolumes/pv-shop-orders" {
			w.t.Fatalf("undo did not put %s back, and it is no volume that stays Retain", key)
		}
	}
	return tr
}

func (tr *trial) try(at int, f fault, byUndo bool) {
	t, when := tr.t, fmt.Sprintf("when %s at call %d (%s)", f.name, at, tr.calls[at])
	defer func() {
		if t.Failed() {
			t.Log(when)
		}
	}()
	tr.reset(tr.start)
	tr.forgetState()
	run, r := tr.prepare(tr.world), tr.rescuer()
	r.NoSnapshot = false
	earlier := len(tr.operations())

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var began layer
	tr.faults.calls, tr.faults.fails = nil, func(n int, where layer) bool {
		if n == at {
			began = where
		}
		return n >= at && f.fails(n == at, where, began, interrupt)
	}
	result, err := run(ctx, r)
	tr.faults.fails = nil
	if (err == nil) != (result.Status == audit.Done) {
		t.Fatalf("the status is %s, and the error %v", result.Status, err)
	}
	switch result.Status {
	case audit.Done:
		tr.want("though it is done", tr.done)
	case audit.Partial, audit.Unknown:
	default:
		tr.want("though it is "+string(result.Status), tr.before)
	}
	if f.powerCut {
		tr.disk.cutPower(t)
	}

	var faulted *audit.Operation
	if operations := tr.operations(); len(operations) > earlier {
		faulted = operations[earlier]
	}
	changed := len(tr.keys().differences(tr.before)) > 0
	if changed && (faulted == nil || (!faulted.Open() && faulted.Status != audit.Done)) {
		t.Fatalf("keys changed, and the log has %+v", faulted)
	}
	switch {
	case byUndo && faulted != nil && len(faulted.Intents) > 0 && faulted.Intents[0].Backup != nil:
		tr.undo(faulted.ID)
		tr.want("after undo", tr.before, tr.undone)
	case faulted == nil || faulted.Status != audit.Done:
		again, err := run(t.Context(), tr.rescuer())
		must(t, err)
		tr.want("after running it again", tr.done)
		if changed && again.Operation != faulted.ID {
			t.Fatalf("%s was finished as %q", faulted.ID, again.Operation)
		}
		if again.Undoable {
			tr.undo(again.Operation)
			tr.want("after running it again and undoing that", tr.undone)
		}
	}
	for _, operation := range tr.operations() {
		if operation.Open() && changed {
			t.Fatalf("%s is still %s", operation.ID, operation.Status)
		}
	}
}
