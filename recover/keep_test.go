package recover_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/canarytest"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// forgetful saves snapshots, and all that it keeps expires at once.
func (w *world) forgetful() recover.Rescuer {
	r := w.rescuer()
	r.NoSnapshot = false
	r.State.Keep = time.Nanosecond
	return r
}

func exists(path string) bool { return durable.Absent(path) != nil }

func TestALaterChangeRemovesWhatHasExpiredButNotWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	before, named := w.keys(), targets(t, "ns/shop")
	deleted, err := w.run(t.Context(), w.forgetful(), plan.Spec{Kind: plan.KindDelete, Targets: named})
	must(t, err)
	snapshot := deleted.Kept[0].Path

	// An unfinished restore needs its source, though that has expired.
	restore := plan.Spec{Kind: plan.KindRestore, Targets: named, From: []string{snapshot}}
	interrupted := w.interrupt(w.forgetful(), restore)
	pruned, err := w.state().Prune(t.Context(), backup.Pruning{Before: time.Now()})
	if err != nil || len(pruned) > 0 || len(interrupted.Pruned) > 0 {
		t.Fatalf("it removed %v and %v, %v", interrupted.Pruned, pruned, err)
	}
	finished, err := w.run(t.Context(), w.forgetful(), restore)
	if err != nil || finished.Operation != interrupted.Operation {
		t.Fatalf("%s was finished as %q: %v", interrupted.Operation, finished.Operation, err)
	}

	later, err := w.forgetful().Undo(t.Context(), finished.Operation)
	if err != nil || len(later.Pruned) != 3 || exists(snapshot) || !exists(later.Kept[0].Path) {
		t.Fatalf("a later change removed %v, and kept %v: %v", later.Pruned, later.Kept, err)
	}
	log, err := audit.Read(w.state().Dir)
	must(t, err)
	relative := strings.TrimPrefix(snapshot, w.state().Dir+"/")
	if !slices.ContainsFunc(log.Records, func(r audit.Record) bool { return slices.Contains(r.Removed, relative) }) || log.Head() != later.AuditHead {
		t.Errorf("the log does not record that, or has another head than was printed")
	}
	w.undo(deleted.Operation)
	if !bytes.Equal(w.keys()[settings].Value, before[settings].Value) {
		t.Errorf("without its snapshot, the undo did not bring back %s", settings)
	}
}

func TestTheCopiesOfAnUnfinishedUndeleteNeverExpire(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	named := targets(t, "ns/shop")
	w.apply(plan.Delete{Targets: named})
	spec := plan.Spec{Kind: plan.KindUndelete, Targets: named}
	w.interrupt(w.forgetful(), spec)
	_, err := w.Client.Compact(t.Context(), w.Put("compact_rev_key", nil))
	must(t, err)
	_, err = w.state().Prune(t.Context(), backup.Pruning{Before: time.Now()})
	must(t, err)
	_, err = w.run(t.Context(), w.forgetful(), spec)
	must(t, err)
	_, err = w.state().Prune(t.Context(), backup.Pruning{})
	if left, _ := filepath.Glob(filepath.Join(w.state().Dir, "copies", "*")); err != nil || len(left) > 0 {
		t.Errorf("once it is finished, a prune leaves %v, %v", left, err)
	}
}

func TestASavedEditOfASecretIsAsExactWithoutItsValues(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	for _, c := range []struct {
		patch, meanwhile string
		stale            bool
	}{
		{patch: `{metadata: {finalizers: null}}`, meanwhile: `{data: {password: eA==}}`},
		{patch: `{data: {extra: eA==}}`, meanwhile: `{data: {password: eQ==}}`},
		{patch: `{data: null, metadata: {annotations: null}}`, meanwhile: `{type: other}`},
		{patch: `{metadata: {annotations: {note: x}}}`, meanwhile: `{data: null}`},
		{patch: `{data: {password: eA==}}`, meanwhile: `{data: {password: eQ==}}`, stale: true},
	} {
		var results [2][]byte
		for i, show := range []bool{true, false} {
			w.Put(canarytest.Secret, canarytest.StoredSecret(t))
			r := w.rescuer()
			r.State = backup.State{Dir: t.TempDir(), Disk: durable.OS{}}
			r.ShowSecrets = show
			r.PlanOut = filepath.Join(t.TempDir(), "plan")
			_, err := r.Apply(t.Context(), w.patch("secret/db vault", c.patch))
			must(t, err)
			content, err := os.ReadFile(r.PlanOut)
			must(t, err)
			if found := canarytest.Find(content); (len(found) > 0) != show {
				t.Errorf("%s, with ShowSecrets %t, saves %v", c.patch, show, found)
			}
			changed, err := registry.EncodeValue(w.patch("secret/db vault", c.meanwhile).After, registry.Protobuf)
			must(t, err)
			w.Put(canarytest.Secret, changed.Bytes())

			saved := decodeSorted(t, r.PlanOut)
			applier := recover.Rescuer{
				State: r.State, Reason: "test", NoSnapshot: true, Confirm: r.Confirm, Approval: &recover.Approval{Plan: saved},
			}
			applier.Store, err = registry.Open(t.Context(), w.Live, registry.Options{})
			must(t, err)
			if _, err = w.run(t.Context(), applier, saved.Request); errors.Is(err, plan.ErrStale) != c.stale || (err != nil && !c.stale) {
				t.Errorf("%s after %s: %v", c.patch, c.meanwhile, err)
			}
			results[i] = w.keys()[canarytest.Secret].Value
		}
		if !bytes.Equal(results[0], results[1]) {
			t.Errorf("%s writes %q, and without its values %q", c.patch, results[0], results[1])
		}
	}
}
