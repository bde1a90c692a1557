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
)

// TestVersion1StillOpensAndUndoes guards a promise to users. If it fails, fix the code: the files are never rewritten.
func TestVersion1StillOpensAndUndoes(t *testing.T) {
	const frozen, head = "testdata/v1/", "84260fcd45a185d38d8fa53ac33c16cebdc0ced03ae08e7dad03f04e8363f732"
	start := func(name string) *world {
		return newWorld(t, etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, frozen+name)}))
	}
	before, w := start("before.db.gz").keys(), start("after.db.gz")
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
	if want := []audit.Status{"unfinished", "done", "done", "done", "done", "done", "refused", "done"}; !slices.Equal(statuses, want) {
		t.Errorf("statuses %v, want %v", statuses, want)
	}
	w.want("after undoing every operation", before)
	if verification, err := state.Verify(head); err != nil || len(verification.Problems) > 0 {
		t.Errorf("%+v, %v", verification, err)
	}
}
