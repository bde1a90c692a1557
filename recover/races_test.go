package recover_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const settings = "/registry/configmaps/shop/settings"

// onCall runs act just before each call whose name starts with prefix.
func (w *world) onCall(prefix string, act func(nth int)) {
	nth := 0
	w.faults.fails = func(n int, _ layer) bool {
		if strings.HasPrefix(w.faults.calls[n], prefix) {
			nth++
			act(nth)
		}
		return false
	}
}

func configMap(namespace, name, uid, data string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":%q,"name":%q,"uid":%q},"data":{"a":%q}}`, namespace, name, uid, data)
}

func TestRacingWritersLoseNothing(t *testing.T) {
	w := demoWorld(t)
	w.Put(settings, configMap("shop", "settings", "1", "first"))
	want := w.keys()
	w.onCall("commit", func(nth int) {
		if nth <= 4 {
			straggler := fmt.Sprintf("late-%d", nth)
			w.Put(settings, configMap("shop", "settings", "1", fmt.Sprint(nth)))
			w.Put("/registry/configmaps/shop/"+straggler, configMap("shop", straggler, straggler, ""))
			for key, kv := range w.keys() {
				if key == settings || strings.HasSuffix(key, straggler) {
					want[key] = kv
				}
			}
		}
	})
	result := w.apply(plan.Delete{Targets: targets(t, "ns/shop")})
	w.faults.fails = nil
	for key := range w.keys() {
		if strings.Contains(key, "/shop/") {
			t.Errorf("%s is left", key)
		}
	}
	w.undo(result.Operation)
	if differing := w.keys().differences(want); !slices.Equal(differing, []string{"/registry/persistentvolumes/pv-shop-orders"}) {
		t.Fatalf("these differ from what the other writer left: %v", differing)
	}
}

func TestAWriterThatNeverStopsIsGivenUpOn(t *testing.T) {
	w := demoWorld(t)
	w.Put(settings, configMap("shop", "settings", "1", "first"))
	w.onCall("commit", func(nth int) { w.Put(settings, configMap("shop", "settings", "1", fmt.Sprint(nth))) })
	result, err := w.rescuer().Apply(t.Context(), plan.Delete{Targets: targets(t, "cm/settings shop")})
	if result.Status != audit.Failed || !strings.Contains(err.Error(), "gave up") || w.keys()[settings].Value == nil {
		t.Fatalf("status %s, error %v", result.Status, err)
	}
}

func TestAVolumeThatIsArmedAtTheLastMomentStopsTheDelete(t *testing.T) {
	const volume, claim = "/registry/persistentvolumes/pv-shop-orders", "/registry/persistentvolumeclaims/shop/orders"
	w := demoWorld(t)
	armed := w.keys()[volume].Value
	w.Put(volume, bytes.Replace(armed, []byte("\x06Delete"), []byte("\x06Retain"), 1))
	w.onCall("commit", func(int) { w.Put(volume, armed) })
	r := w.rescuer()
	r.Guards.RetainVolumes = false
	result, _ := r.Apply(t.Context(), plan.Delete{Targets: targets(t, "pvc/orders shop")})
	if result.Status != audit.Refused || result.Objections[0].Guard != plan.VolumeReclaim || w.keys()[claim].Value == nil {
		t.Fatalf("%+v", result)
	}
}

func TestWhatHappensWhileTheOperatorReads(t *testing.T) {
	deleteShop := func(w *world) plan.Request { return plan.Delete{Targets: targets(w.t, "ns/shop")} }
	edit := func(w *world) plan.Request { return w.patch("cm/settings shop", `{"data": {"a": "mine"}}`) }
	put := func(key string, value []byte) func(*world) { return func(w *world) { w.Put(key, value) } }
	for name, test := range map[string]struct {
		request   func(*world) plan.Request
		meanwhile func(*world)
		stale     bool
	}{
		"an update":              {deleteShop, put(settings, configMap("shop", "settings", "1", "new")), false},
		"a departure":            {deleteShop, func(w *world) { w.Delete(settings) }, false},
		"an Event":               {deleteShop, put("/registry/events/shop/e", []byte(`{"apiVersion":"v1","kind":"Event","metadata":{"namespace":"shop","name":"e"}}`)), false},
		"another UID in a sweep": {deleteShop, put(settings, configMap("shop", "settings", "2", "first")), false},
		"an arrival in a sweep":  {deleteShop, put("/registry/configmaps/shop/new", configMap("shop", "new", "3", "")), false},
		"another UID as the target": {
			func(w *world) plan.Request { return plan.Delete{Targets: targets(w.t, "cm/settings shop")} },
			put(settings, configMap("shop", "settings", "2", "first")), true,
		},
		"another UID as the namespace": {
			deleteShop, put("/registry/namespaces/shop", []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop","uid":"new"}}`)), true,
		},
		"an arrival that a guard objects to": {
			deleteShop, put("/registry/pods/shop/late", []byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"shop","name":"late","uid":"4"},`+
				`"spec":{"nodeName":"node-d","volumes":[{"name":"v","persistentVolumeClaim":{"claimName":"orders"}}]}}`)), true,
		},
		"the same field":    {edit, put(settings, configMap("shop", "settings", "1", "theirs")), true},
		"another field":     {edit, put(settings, bytes.Replace(configMap("shop", "settings", "1", "first"), []byte(`{"a"`), []byte(`{"b":"theirs","a"`), 1)), false},
		"the edited's exit": {edit, func(w *world) { w.Delete(settings) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := demoWorld(t)
			w.Put(settings, configMap("shop", "settings", "1", "first"))
			var seen keys
			r := w.rescuer()
			r.Confirm = func(string) error {
				test.meanwhile(w)
				seen = w.keys()
				return nil
			}
			_, err := r.Apply(t.Context(), test.request(w))
			if errors.Is(err, plan.ErrStale) != test.stale || errors.Is(err, recover.ErrRefused) != (err != nil) {
				t.Fatalf("error: %v", err)
			}
			if test.stale {
				w.want("after a refusal", seen)
			} else if now := w.keys()[settings].Value; now != nil && !bytes.Contains(now, []byte(`{"a":"mine","b":"theirs"}`)) {
				t.Fatalf("the object is now %s", now)
			}
		})
	}
}

func TestBulkDeleteLeavesLaterArrivals(t *testing.T) {
	w := demoWorld(t)
	for i := range 300 {
		name := fmt.Sprintf("flood-%d", i)
		w.Put("/registry/configmaps/default/"+name, configMap("default", name, name, ""))
	}
	w.onCall("commit", func(nth int) {
		name := fmt.Sprintf("late-%d", nth)
		w.Put("/registry/configmaps/default/"+name, configMap("default", name, name, ""))
	})
	result := w.apply(plan.Delete{Selection: &plan.Selection{Type: "cm"}})
	if len(result.Changes) != 301 || !slices.Contains(result.Notes, "3 more matched after the keys were fixed, and were left.") {
		t.Fatalf("%d changes, notes %q", len(result.Changes), result.Notes)
	}
}

func TestOneStateFolderTakesOneRunAtATime(t *testing.T) {
	w := demoWorld(t)
	request, first := plan.Delete{Targets: targets(t, "ns/payments")}, w.rescuer()
	first.Confirm = func(string) error {
		if second, err := w.rescuer().Apply(t.Context(), request); !errors.Is(err, backup.ErrBusy) || second.Status != audit.Refused {
			t.Errorf("the second run: %s, %v", second.Status, err)
		}
		return nil
	}
	_, err := first.Apply(t.Context(), request)
	must(t, err)
}

func TestTwoStateFoldersAtOnce(t *testing.T) {
	one := demoWorld(t)
	before, worlds := one.keys(), []*world{one, newWorld(t, one.Etcd)}
	for range 5 {
		var running sync.WaitGroup
		results := make([]recover.Result, len(worlds))
		for i, w := range worlds {
			r := w.rescuer()
			running.Go(func() { results[i], _ = r.Apply(t.Context(), plan.Delete{Targets: targets(t, "ns/payments")}) })
		}
		running.Wait()
		if gone := one.keys().differences(before); len(gone) != 3 {
			t.Fatalf("between them they deleted %v: %+v", gone, results)
		}
		for i, w := range worlds {
			if results[i].Undoable {
				w.undo(results[i].Operation)
			}
		}
		one.want("after both are undone", before)
	}
}

func TestRestoreOutlivesACompaction(t *testing.T) {
	w := demoWorld(t)
	w.Put("/registry/health", nil)
	past, err := plan.LoadPast(t.Context(), w.now())
	must(t, err)
	w.apply(plan.Delete{Targets: targets(t, "ns/shop")})
	w.onCall("commit", func(int) { must(t, w.Live.Compact(t.Context())) })
	w.apply(plan.Restore{From: past, Targets: targets(t, "ns/shop")})
	if now := w.keys(); now[settings].Value == nil || now["/registry/namespaces/shop"].Value == nil {
		t.Fatal("the namespace did not return whole")
	}
}
