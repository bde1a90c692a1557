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
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func linkKey(i int) string { return fmt.Sprintf("/registry/configmaps/shop/link-%d", i) }

// deletedChain makes and deletes ConfigMaps, each owned by the one before. It gives their restore, and the keys as they were.
func (w *world) deletedChain(length int) (plan.Restore, keys) {
	for i := range length {
		name := fmt.Sprint("link-", i)
		value := configMap("shop", name, name, "old")
		if i > 0 {
			owner := fmt.Appendf(nil, `"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"link-%d","uid":"link-%[1]d"}],`, i-1)
			value = bytes.Replace(value, []byte(`"metadata":{`), owner, 1)
		}
		w.Put(linkKey(i), value)
	}
	whole := w.keys()
	from, err := plan.LoadPast(w.t.Context(), w.now())
	must(w.t, err)
	for i := range length {
		w.Delete(linkKey(i))
	}
	return plan.Restore{From: from, Targets: targets(w.t, "cm/link-0 shop")}, whole
}

// afterCommit lets another writer in once, after the nth transaction.
func (w *world) afterCommit(n int, act func()) {
	w.onCall("the reply to commit", func(nth int) {
		if nth == n {
			act()
		}
	})
}

func TestAChainReturnsInThreeStagesAndNeverLacksAnOwner(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	restore, whole := w.deletedChain(40)
	var stages []string
	w.onCall("the reply to commit", func(int) {
		var present, owned int
		for key, kv := range w.keys() {
			if strings.Contains(key, "/link-") {
				present++
				owned += len(metadata(kv.Value).OwnerReferences)
			}
		}
		stages = append(stages, fmt.Sprint(present, " with ", owned))
	})
	result := w.apply(restore)
	if want := []string{"39 with 0", "40 with 0", "40 with 39"}; !slices.Equal(stages, want) || len(result.Changes) != 40 {
		t.Errorf("%d changes, with objects and references in the stages %q, want %q", len(result.Changes), stages, want)
	}
	w.want("after the restore", whole)
}

func TestAChainThatIsStoppedBetweenStagesIsFinishedOrUndone(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	for round := range 6 {
		restore, whole := w.deletedChain(4)
		before := w.keys()
		ctx, interrupt := context.WithCancel(t.Context())
		w.afterCommit(1+round/2, interrupt)
		stopped, _ := w.rescuer().Apply(ctx, restore)
		interrupt()
		w.faults.fails = nil
		if stopped.Status != audit.Partial {
			t.Fatalf("the stopped run is %s", stopped.Status)
		}
		if round%2 == 0 {
			w.apply(restore)
			w.want("after running it again", whole)
		}
		w.undo(stopped.Operation)
		w.want("after the undo", before)
	}
}

func TestAttachingKeepsWhatAnotherWriterAdded(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	restore, _ := w.deletedChain(2)
	w.afterCommit(2, func() {
		w.Put(linkKey(1), bytes.Replace(w.keys()[linkKey(1)].Value, []byte(`"data":{`), []byte(`"data":{"b":"added",`), 1))
	})
	w.apply(restore)
	if now := w.keys()[linkKey(1)].Value; !bytes.Contains(now, []byte("added")) || len(metadata(now).OwnerReferences) != 1 {
		t.Errorf("it is now %s", now)
	}
}

func TestWhatDoesNotLastIsUnmet(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	const managed = `"metadata":{"managedFields":[{"manager":"rotator","operation":"Update"}],`
	rotated := bytes.Replace(configMap("shop", "link-0", "link-0", "new"), []byte(`"metadata":{`), []byte(managed), 1)
	for _, test := range []struct {
		// value is what the owner's key gets once it is back. nil deletes it.
		value []byte
		want  plan.Unmet
	}{
		{rotated, plan.Unmet{Key: linkKey(0), Why: plan.Overwritten, By: "rotator"}},
		{nil, plan.Unmet{Key: linkKey(0), Why: plan.DeletedAgain}},
		{[]byte("torn"), plan.Unmet{Key: linkKey(0), Why: plan.Unreadable}},
	} {
		restore, _ := w.deletedChain(2)
		w.afterCommit(2, func() {
			if test.value == nil {
				w.Delete(linkKey(0))
			} else {
				w.Put(linkKey(0), test.value)
			}
		})
		result, err := w.rescuer().Apply(t.Context(), restore)
		if result.Status != audit.Incomplete || !errors.Is(err, recover.ErrUnmet) || !slices.Equal(result.Unmet, []plan.Unmet{test.want}) {
			t.Errorf("%s, %v, with %+v unmet; want %+v", result.Status, err, result.Unmet, test.want)
		}
		if owners := metadata(w.keys()[linkKey(1)].Value).OwnerReferences; test.value == nil && len(owners) > 0 {
			t.Errorf("the dependent was left to the garbage collector, with the owners %v", owners)
		}
	}
}

func TestDataIsNotPassedOverForANamesake(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	restore, whole := w.deletedChain(2)
	w.Put(linkKey(1), configMap("shop", "link-1", "another", "new"))
	before, r := w.keys(), w.rescuer()
	if result, _ := r.Apply(t.Context(), restore); len(result.Objections) != 1 || result.Objections[0].Guard != plan.Conflict {
		t.Fatalf("it is %s, with the objections %v", result.Status, result.Objections)
	}
	r.Guards.Overwrite = true
	result, err := r.Apply(t.Context(), restore)
	must(t, err)
	w.want("after overwriting", whole)
	w.undo(result.Operation)
	w.want("after the undo", before)
}
