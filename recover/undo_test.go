package recover_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// copyOf is a sandbox of the world as it is now, which uses the same state folder. Even its etcd cluster ID is the same.
func copyOf(w *world) *world {
	sandbox := newWorld(w.t, etcdtest.Start(w.t, embedded.Options{Snapshot: w.Save()}))
	sandbox.disk = w.disk
	return sandbox
}

// moveOn makes a cluster's revision overtake that of its copies.
func (w *world) moveOn(compact bool) {
	for range 30 {
		w.Put("/registry/health", nil)
	}
	if compact {
		must(w.t, w.Live.Compact(w.t.Context()))
	}
}

func wantOtherCluster(t *testing.T, w *world, r recover.Rescuer, id string) {
	t.Helper()
	before := w.keys()
	result, err := r.Undo(t.Context(), id)
	if result.Status != audit.Refused || !slices.ContainsFunc(result.Objections, func(o plan.Objection) bool { return o.Guard == plan.OtherCluster }) {
		t.Fatalf("undo %s is %s, with the objections %v: %v", id, result.Status, result.Objections, err)
	}
	w.want("after the refusal", before)
}

func TestARehearsalIsNotUndoneOnProduction(t *testing.T) {
	for name, later := range map[string]func(*world){
		"at once":            func(*world) {},
		"later":              func(w *world) { w.moveOn(false) },
		"after a compaction": func(w *world) { w.moveOn(true) },
	} {
		t.Run(name, func(t *testing.T) {
			production := demoWorld(t)
			sandbox := copyOf(production)
			ids := []string{
				sandbox.apply(sandbox.patch("cm/kube-root-ca.crt default", `{"data": {"a": "b"}}`)).Operation,
				sandbox.apply(plan.Delete{Targets: targets(t, "ns/shop")}).Operation,
				"last",
			}
			sandbox.apply(plan.Restore{From: sandbox.demoAsPast(), File: "demo.db", Targets: targets(t, "ns/shop")})
			later(production)
			for _, id := range ids {
				wantOtherCluster(t, production, production.rescuer(), id)
			}
			// Where it did run, it can be undone.
			sandbox.moveOn(true)
			if sandbox.undo("last"); sandbox.keys()[settings].Value != nil {
				t.Fatal("the restore was not undone")
			}
		})
	}
}

func TestARehearsedUndoLeavesTheRealOneToDo(t *testing.T) {
	production := demoWorld(t)
	before := production.keys()
	production.apply(plan.Delete{Targets: targets(t, "ns/payments")})
	copyOf(production).undo("last")
	production.moveOn(false)
	production.undo("last")
	production.Delete("/registry/health")
	delete(before, "/registry/health")
	production.want("after the real undo", before)
}

func TestARehearsalIsNotResumedOnProduction(t *testing.T) {
	production := demoWorld(t)
	sandbox, request := copyOf(production), plan.Delete{Targets: targets(t, "ns/payments")}
	sandbox.faults.fails = func(n int, _ layer) bool { return slices.Contains(sandbox.faults.calls[:n], "the reply to commit") }
	rehearsal, _ := sandbox.rescuer().Apply(t.Context(), request)
	production.moveOn(true)
	if actual := production.apply(request); rehearsal.Status != audit.Partial || actual.Operation == rehearsal.Operation || len(actual.Changes) != 3 {
		t.Fatalf("%+v", actual)
	}
}

func TestAVersion1OperationIsNotUndoneAfterARollback(t *testing.T) {
	w := frozenWorld(t, frozenStart)
	w.moveOn(true)
	r := w.rescuer()
	r.State, r.Guards.Fenced = backup.State{Dir: t.TempDir(), Disk: durable.OS{}}, []string{"node-d"}
	must(t, os.CopyFS(r.State.Dir, os.DirFS("testdata/v1/state")))
	var err error
	r.Store, err = registry.Open(t.Context(), w.Live, registry.Options{})
	must(t, err)
	log, err := audit.Read(r.State.Dir)
	must(t, err)
	for _, operation := range log.Operations() {
		// What the restore brought back is missing here, so its undo has nothing to do either way.
		if operation.Status == audit.Done && operation.Records[0].Command[0] != "restore" {
			wantOtherCluster(t, w, r, operation.ID)
		}
	}
}

func wantNothingToUndo(t *testing.T, w *world, note string) {
	t.Helper()
	before := w.keys()
	result, err := w.rescuer().Undo(t.Context(), "last")
	if err != nil || !strings.Contains(strings.Join(result.Notes, " "), note) {
		t.Fatalf("notes %q: %v", result.Notes, err)
	}
	w.want("after the undo", before)
}

func TestASecondUndoRevivesNothing(t *testing.T) {
	w := demoWorld(t)
	w.apply(plan.Delete{Targets: targets(t, "cm/settings shop")})
	w.undo("last")
	w.Delete(settings)
	wantNothingToUndo(t, w, "is already undone")
	w.moveOn(true)
	wantNothingToUndo(t, w, "is already undone")
}

func TestASkippedConflictCanStillBeOverwritten(t *testing.T) {
	const other = "/registry/configmaps/shop/kube-root-ca.crt"
	w := demoWorld(t)
	before := w.keys()
	w.apply(plan.Delete{Selection: &plan.Selection{Type: "cm", Namespace: "shop"}})
	w.Put(settings, configMap("shop", "settings", "new", ""))
	r := w.rescuer()
	r.Guards.Accept = append(r.Guards.Accept, plan.Acceptance{Guard: plan.Conflict})
	_, err := r.Undo(t.Context(), "last")
	must(t, err)
	w.Delete(other)
	r.Guards.Overwrite = true
	_, err = r.Undo(t.Context(), "last")
	must(t, err)
	if differing := w.keys().differences(before); !slices.Equal(differing, []string{other}) {
		t.Fatalf("these differ: %v", differing)
	}
	if operations := w.operations(); operations[1].Intents[0].Overwrite || !operations[2].Intents[0].Overwrite {
		t.Fatal("the log does not say which undo had --overwrite")
	}
}

func TestAnOperationThatAppliedNothingHasNothingToUndo(t *testing.T) {
	w := demoWorld(t)
	if result, _ := w.rejecting(settings).Apply(t.Context(), plan.Delete{Targets: targets(t, "cm/settings shop")}); result.Status != audit.Failed {
		t.Fatalf("the delete is %s", result.Status)
	}
	w.Delete(settings)
	wantNothingToUndo(t, w, "changed no key")
}

func TestLastPassesOverFreeSpace(t *testing.T) {
	w := demoWorld(t)
	before := w.keys()
	w.apply(plan.Delete{Targets: targets(t, "ns/payments")})
	_, err := w.rescuer().FreeSpace(t.Context())
	must(t, err)
	w.undo("last")
	w.want("after undo", before)
}
