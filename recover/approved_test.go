package recover_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func ownedConfigMap(name, owner string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":%q,"uid":%[1]q,`+
		`"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":%[2]q,"uid":%[2]q}]}}`, name, owner)
}

func changedKeys(result recover.Result) (keys []string) {
	for _, change := range result.Changes {
		keys = append(keys, strings.TrimPrefix(change.Key, "/registry/"))
	}
	return keys
}

func TestPreparingCannotWrite(t *testing.T) {
	w := demoWorld(t)
	w.faults.calls = nil
	var preview recover.Preview
	r := w.rescuer()
	r.DryRun = true
	r.Show = func(shown recover.Preview) { preview = shown }
	_, err := r.Apply(t.Context(), plan.Delete{Targets: targets(t, "ns/payments")})
	must(t, err)
	if _, writes := preview.Index.Store.Source.(etcdstore.Server); writes || len(preview.Approved.Keys) != 3 {
		t.Errorf("its source can write: %t; it approves %v", writes, preview.Approved.Keys)
	}
	for _, call := range w.faults.calls {
		if !slices.Contains([]string{"view", "get", "walk", "keys", "status", "oldest"}, strings.Fields(call)[0]) {
			t.Errorf("it called %s", call)
		}
	}
}

func TestTornNamespacesAreReplacedAndNothingMore(t *testing.T) {
	w := demoWorld(t)
	past := w.demoAsPast()
	w.Delete(settings)
	w.Put("/registry/namespaces/shop", []byte("k8s\x00torn"))
	w.Put("/registry/namespaces/edge", []byte("k8s\x00torn"))
	result := w.apply(plan.Restore{From: past, File: "demo.db", Targets: append(targets(t, "ns/shop"), targets(t, "ns/edge")...)})
	if got := changedKeys(result); !slices.Equal(got, []string{"namespaces/edge", "namespaces/shop"}) || len(result.Sweeps) > 0 {
		t.Fatalf("it changed %v, with the sweeps %v", got, result.Sweeps)
	}
}

func TestANewLossOfDataStopsARunThatHasBegun(t *testing.T) {
	const volume, claim = "/registry/persistentvolumes/pv-shop-orders", "/registry/persistentvolumeclaims/shop/orders"
	w := demoWorld(t)
	armed := w.keys()[volume].Value
	w.Put(volume, bytes.Replace(armed, []byte("\x06Delete"), []byte("\x06Retain"), 1))
	w.onCall("the reply to commit", func(int) { w.Put(volume, armed) })
	r := w.rescuer()
	r.Guards.RetainVolumes, r.Guards.Accept = false, append(r.Guards.Accept, plan.Acceptance{Guard: plan.VolumeReclaim})
	result, err := r.Apply(t.Context(), plan.Delete{Targets: targets(t, "ns/shop")})
	if result.Status != audit.Partial || !errors.Is(err, plan.ErrStale) || !strings.Contains(err.Error(), "pv-shop-orders") || w.keys()[claim].Value == nil {
		t.Fatalf("%s: %v", result.Status, err)
	}
}

func TestWhatIsCollectedDuringARestoreReturnsToo(t *testing.T) {
	w := demoWorld(t)
	const folder, dependents = "/registry/configmaps/shop/", 20
	w.Put(folder+"owner", configMap("shop", "owner", "owner", ""))
	for i := range dependents {
		w.Put(folder+fmt.Sprint(i), ownedConfigMap(fmt.Sprint(i), "owner"))
	}
	past, err := plan.LoadPast(t.Context(), w.now())
	must(t, err)
	w.Delete(folder + "owner")
	w.onCall("the reply to commit", func(nth int) {
		if nth <= dependents {
			w.Delete(folder + fmt.Sprint(nth-1))
		}
		w.Delete(settings)
	})
	result := w.apply(plan.Restore{From: past, Targets: targets(t, "cm/owner shop")})
	if got := changedKeys(result); len(got) != dependents+1 || w.keys()[settings].Value != nil {
		t.Fatalf("it changed %v", got)
	}
}

func TestABusyObjectIsRepairedWithoutLosingAWrite(t *testing.T) {
	w := demoWorld(t)
	version := func(n int) []byte {
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"settings","uid":"1"},"data":{"n":"%d"}}`, n)
	}
	w.Put(settings, version(0))
	edit := w.patch("cm/settings shop", `{"data": {"a": "mine"}}`)
	w.onCall("commit", func(nth int) {
		if nth <= 25 {
			w.Put(settings, version(nth))
		}
	})
	id := w.apply(edit).Operation
	if now := w.keys()[settings].Value; !bytes.Contains(now, []byte(`{"a":"mine","n":"25"}`)) {
		t.Fatalf("the object is now %s", now)
	}
	w.faults.fails = nil
	if w.undo(id); !bytes.Equal(w.keys()[settings].Value, version(25)) {
		t.Fatalf("after undo the object is %s", w.keys()[settings].Value)
	}
}

// loseReplies makes etcd's answer to each transaction go missing, after touch has run.
func (w *world) loseReplies(touch func()) {
	w.faults.fails = func(n int, _ layer) bool {
		lost := w.faults.calls[n] == "the reply to commit"
		if lost {
			touch()
		}
		return lost
	}
}

func TestAnUnansweredUpdateThatIsThenTouched(t *testing.T) {
	for name, compact := range map[string]bool{"is found in history": false, "is never called unchanged": true} {
		t.Run(name, func(t *testing.T) {
			w := demoWorld(t)
			w.Put(settings, configMap("shop", "settings", "1", "first"))
			w.loseReplies(func() {
				w.Put(settings, configMap("shop", "settings", "1", "a controller's"))
				if compact {
					must(t, w.Live.Compact(t.Context()))
				}
			})
			result, err := w.rescuer().Apply(t.Context(), w.patch("cm/settings shop", `{"data": {"a": "mine"}}`))
			if compact && result.Status != audit.Unknown || !compact && (result.Status != audit.Incomplete || len(result.Changes) != 1) {
				t.Fatalf("%s, %v: %v", result.Status, result.Changes, err)
			}
			if account := w.operations()[0].Account(); account.ChangedNothing() {
				t.Fatal("the log says that nothing changed")
			}
		})
	}
}

// stopAtCommit leaves an unfinished operation whose nth transaction was never sent.
func (w *world) stopAtCommit(nth int, run command) string {
	w.t.Helper()
	w.faults.fails = func(n int, _ layer) bool {
		if w.faults.calls[n] == "commit" {
			nth--
		}
		return nth <= 0
	}
	_, _ = run(w.t.Context(), w.rescuer())
	w.faults.fails = nil
	w.disk.cutPower(w.t)
	operations := w.operations()
	return operations[len(operations)-1].ID
}

func TestADryRunSeesWhatARealOneWouldResume(t *testing.T) {
	w := demoWorld(t)
	request := plan.Delete{Targets: targets(t, "ns/payments")}
	id := w.stopAtCommit(2, applying(request))
	r := w.rescuer()
	r.DryRun = true
	dry, err := r.Apply(t.Context(), request)
	must(t, err)
	if actual := w.apply(request); dry.Resumes != id || actual.Operation != id || !slices.Equal(dry.Changes, actual.Changes) {
		t.Fatalf("%s is unfinished; the dry run gives %+v, and the real one %+v", id, dry, actual)
	}
}

func TestOnlyTheSameEditResumes(t *testing.T) {
	w := demoWorld(t)
	first := w.stopAtCommit(1, applying(w.patch("cm/settings shop", `{"data": {"a": "first"}}`)))
	if second := w.apply(w.patch("cm/settings shop", `{"data": {"b": "second"}}`)); second.Operation == first {
		t.Fatal("another edit joined the unfinished operation")
	}
	if again := w.apply(w.patch("cm/settings shop", `{"data": {"a": "first"}}`)); again.Operation != first {
		t.Fatalf("%s was finished as %s", first, again.Operation)
	}
}

// choosy is an etcd that turns down every transaction with one key in it, as a role without that key would.
type choosy struct {
	*server
	key string
}

func (c choosy) Commit(ctx context.Context, txn etcdstore.Txn) (int64, error) {
	if slices.ContainsFunc(txn.Writes, func(w etcdstore.Write) bool { return w.Key == c.key }) {
		return 0, fmt.Errorf("%w: permission denied", etcdstore.ErrRejected)
	}
	return c.server.Commit(ctx, txn)
}

func (w *world) rejecting(key string) recover.Rescuer {
	r, store := w.rescuer(), *w.store
	store.Source, r.Store = choosy{&server{w.Live, w.faults, w.checkPromise}, key}, &store
	return r
}

func TestOneRejectedKeyDoesNotStrandTheRest(t *testing.T) {
	w := demoWorld(t)
	deleted := w.apply(plan.Delete{Targets: targets(t, "ns/shop")})
	first, err := w.rejecting(settings).Undo(t.Context(), deleted.Operation)
	if first.Status != audit.Partial || !strings.Contains(err.Error(), settings) || w.keys()["/registry/namespaces/shop"].Value == nil {
		t.Fatalf("%s: %v", first.Status, err)
	}
	second, err := w.rescuer().Undo(t.Context(), deleted.Operation)
	if err != nil || second.Operation != first.Operation || !slices.Equal(changedKeys(second), []string{"configmaps/shop/settings"}) {
		t.Fatalf("%+v, %v", second, err)
	}
}

func TestARejectedRetainStopsTheDelete(t *testing.T) {
	w := demoWorld(t)
	before := w.keys()
	result, err := w.rejecting("/registry/persistentvolumes/pv-shop-orders").Apply(t.Context(), plan.Delete{Targets: targets(t, "ns/shop")})
	if result.Status != audit.Failed || !errors.Is(err, etcdstore.ErrRejected) {
		t.Fatalf("%s: %v", result.Status, err)
	}
	w.want("after the rejection", before)
}

func TestASavedPlanDoesNoMoreThanItSays(t *testing.T) {
	const folder = "/registry/configmaps/shop/"
	for name, test := range map[string]struct {
		request   func(*world) plan.Request
		meanwhile func(*world)
		// want is the keys that change, or else the words of the refusal.
		want string
	}{
		"a bulk plan keeps its keys": {
			func(*world) plan.Request {
				return plan.Delete{Selection: &plan.Selection{Type: "cm", Namespace: "shop"}}
			},
			func(w *world) {
				w.Put(folder+"late", configMap("shop", "late", "2", ""))
				w.Put(folder+"kube-root-ca.crt", configMap("shop", "kube-root-ca.crt", "3", ""))
			},
			"[configmaps/shop/settings]",
		},
		"a new dependent is in a sweep": {
			func(w *world) plan.Request { return plan.Delete{Targets: targets(w.t, "cm/settings shop")} },
			func(w *world) { w.Put(folder+"late", ownedConfigMap("late", "settings")) },
			"[configmaps/shop/settings configmaps/shop/late]",
		},
		"a restore finds other content": {
			func(w *world) plan.Request {
				past, err := plan.LoadPast(w.t.Context(), w.now())
				must(w.t, err)
				w.Delete(settings)
				return plan.Restore{From: past, Targets: targets(w.t, "cm/settings shop")}
			},
			nil, "its source now holds another",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := demoWorld(t)
			w.Put(settings, configMap("shop", "settings", "settings", "first"))
			request, r := test.request(w), w.rescuer()
			if r.Approval = w.planOut(applying(request)); test.meanwhile != nil {
				test.meanwhile(w)
			} else {
				// Another etcd reaches the same revision with another value.
				other := demoWorld(t)
				other.Put(settings, configMap("shop", "settings", "settings", "other"))
				request = test.request(other)
			}
			result, err := r.Apply(t.Context(), request)
			if got := fmt.Sprint(changedKeys(result)); (err == nil && got != test.want) || (err != nil && (result.Status != audit.Refused || !strings.Contains(err.Error(), test.want))) {
				t.Fatalf("%s %s: %v", result.Status, got, err)
			}
		})
	}
}
