package recover_test

import (
	"bytes"
	"os"
	"reflect"
	"slices"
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

// The tests here guard a promise to users. If one fails, fix the code: the files are never rewritten.

func frozenWorld(t *testing.T, snapshot string) *world {
	return newWorld(t, etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, snapshot)}))
}

// frozenStart is the cluster with which each frozen state folder begins.
const frozenStart = "testdata/v1/before.db.gz"

func TestVersion1StillOpensAndUndoes(t *testing.T) {
	undoFrozen(t, "testdata/v1/", "84260fcd45a185d38d8fa53ac33c16cebdc0ced03ae08e7dad03f04e8363f732", "unfinished", "done", "done", "done", "done", "done", "refused", "done")
}

func TestVersion2StillOpensAndUndoes(t *testing.T) {
	undoFrozen(t, "testdata/v2/", "0de08831fb7847b4cdb960d8865400bebc26a9d16698ef62e7e1208d131d373d", "done", "refused", "done", "done", "refused", "done")
}

func TestSavedPlansOfVersion1StillApply(t *testing.T) {
	w := frozenWorld(t, frozenStart)
	w.applyFrozen(w.rescuer(), "testdata/v2/delete.plan", "5f242945b76c105c74bc5ce664b29ee6eb090c7209a667f5c2cee161591c0785")
	w.applyFrozen(w.rescuer(), "testdata/v2/edit.plan", "36cce5c1e2c21aaa8fd7c80e487d8c31ae94dcfb1c65453f624244afc81e5547")
	w.want("after both plans", frozenWorld(t, "testdata/v2/after.db.gz").keys())
}

func TestASavedPlanOfVersion2StillAppliesFromItsCopies(t *testing.T) {
	w := frozenWorld(t, frozenStart)
	before := w.keys()[settings]
	w.Delete(settings)
	_, err := w.Client.Compact(t.Context(), w.Put("compact_rev_key", nil))
	must(t, err)
	r := w.rescuer()
	must(t, durable.MkdirAll(w.disk, r.State.Dir))
	must(t, os.CopyFS(r.State.Dir, os.DirFS("testdata/v3/state")))
	w.applyFrozen(r, "testdata/v3/undelete.plan", "5bb695597f04ee458bf56718491b0a764c5e90ea9daae719c5e347d619656fa3")
	if !bytes.Equal(w.keys()[settings].Value, before.Value) {
		t.Errorf("%s did not return as it was", settings)
	}
}

// applyFrozen also wants the plan to be the same once its JSON keys are sorted.
func (w *world) applyFrozen(r recover.Rescuer, path, digest string) {
	w.t.Helper()
	content, err := os.ReadFile(path)
	must(w.t, err)
	saved, err := plan.Decode(content)
	must(w.t, err)
	if sorted := decodeSorted(w.t, path); !reflect.DeepEqual(sorted, saved) {
		w.t.Errorf("%s is %+v, and sorted it is %+v", path, saved, sorted)
	}
	r.Approval = &recover.Approval{Plan: saved, Digest: digest}
	_, err = w.run(w.t.Context(), r, saved.Request)
	must(w.t, err)
}

// undoFrozen undoes every operation in a frozen state folder, the newest first, which is also the order of want.
func undoFrozen(t *testing.T, frozen, head string, want ...audit.Status) {
	before, w := frozenWorld(t, frozenStart).keys(), frozenWorld(t, frozen+"after.db.gz")
	state := backup.State{Dir: t.TempDir(), Disk: durable.OS{}}
	must(t, os.CopyFS(state.Dir, os.DirFS(frozen+"state")))
	log, err := audit.Read(state.Dir)
	must(t, err)

	var statuses []audit.Status
	for _, operation := range slices.Backward(log.Operations()) {
		if statuses = append(statuses, operation.Status); len(operation.Intents) == 0 {
			continue
		}
		r := w.rescuer()
		r.State, r.Guards.Fenced = state, []string{"node-d"}
		r.Store, err = registry.Open(t.Context(), w.Live, registry.Options{})
		must(t, err)
		if result, err := r.Undo(t.Context(), operation.ID); err != nil || len(result.Changes) == 0 {
			t.Fatalf("undo %s: %v, %+v", operation.ID, err, result)
		}
	}
	if !slices.Equal(statuses, want) {
		t.Errorf("statuses %v, want %v", statuses, want)
	}
	w.want("after undoing every operation", before)
	if verification, err := state.Verify(head); err != nil || len(verification.Problems) > 0 {
		t.Errorf("%+v, %v", verification, err)
	}
}
