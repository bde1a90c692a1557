package recover_test

import (
	"os"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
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
	apply := func(name, digest string, request func(*plan.Saved) plan.Request) {
		content, err := os.ReadFile("testdata/v2/" + name)
		must(t, err)
		saved, err := plan.Decode(content)
		must(t, err)
		r := w.rescuer()
		r.Approval = &recover.Approval{Plan: saved, Digest: digest}
		_, err = r.Apply(t.Context(), request(saved))
		must(t, err)
	}
	apply("delete.plan", "5f242945b76c105c74bc5ce664b29ee6eb090c7209a667f5c2cee161591c0785", func(*plan.Saved) plan.Request {
		return plan.Delete{Targets: targets(t, "ns/payments")}
	})
	apply("edit.plan", "36cce5c1e2c21aaa8fd7c80e487d8c31ae94dcfb1c65453f624244afc81e5547", func(saved *plan.Saved) plan.Request {
		edit, err := saved.Edit.Open(t.Context(), w.now(), settings)
		must(t, err)
		return edit
	})
	w.want("after both plans", frozenWorld(t, "testdata/v2/after.db.gz").keys())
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
