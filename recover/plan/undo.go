package plan

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Undo reverses an operation, finished or not. A backup holds what was meant to be done, so the plan
// goes by what each key holds now: one that was never changed is left alone.
type Undo struct {
	Operation string
	Cluster   types.UID
	// Entries are the operation's whole backup, in order.
	Entries []backup.Entry
	// Collateral holds the keys that were backed up only because controllers might delete them.
	Collateral map[string]bool
	// Problems are those that the cluster had before the operation. If it is nil they are not known, and every problem is taken to
	// date from before.
	Problems map[Problem]bool
	// Revision is the one at which the operation began.
	Revision int64
	// Foreign, if not empty, says how this etcd shows that the operation was not carried out on it.
	Foreign string
}

// Spec implements [Request].
func (u Undo) Spec() Spec { return Spec{Kind: KindUndo, Operation: u.Operation} }

func (u Undo) build(ctx context.Context, b *builder) error {
	b.plan.Name = u.Operation
	b.predatesOperation = func(problem Problem) bool { return u.Problems == nil || u.Problems[problem] }
	pending := slices.DeleteFunc(slices.Clone(u.Entries), func(entry backup.Entry) bool { return b.progress.Applied[entry.Key] != 0 })
	slices.SortStableFunc(pending, func(a, b backup.Entry) int { return strings.Compare(a.Key, b.Key) })
	undoing := &undoing{restoreSet: b.newRestoreSet(), collateral: u.Collateral, began: u.Revision, changed: map[*cluster.Object]bool{}}
	for len(pending) > 0 {
		n := 1
		for n < len(pending) && pending[n].Key == pending[0].Key {
			n++
		}
		if err := undoing.reverse(ctx, pending[:n]); err != nil {
			return err
		}
		pending = pending[n:]
	}
	if err := undoing.guardCluster(ctx, "backup", u.Cluster); err != nil {
		return err
	}
	if u.Foreign != "" && !b.progress.Started() {
		b.addObjection(OtherCluster, b.Key(cluster.NamespaceRef("kube-system")),
			"this etcd does not show operation %s: %s. It ran on a sandbox or another copy, or etcd has been rolled back since", u.Operation, u.Foreign)
	}
	undoing.removeCreated(ctx)
	stages, err := undoing.stages(ctx)
	if err != nil {
		return err
	}
	marks, err := undoing.markStopping(ctx)
	stages = append(stages, marks)
	b.plan.Stages = stages
	return err
}

type undoing struct {
	*restoreSet
	collateral map[string]bool
	began      int64
	// stopping are the objects that must go as `kubectl delete` would remove them, as pods are still running.
	stopping []*cluster.Object
	// created are the objects that the operation made. Some have changed since.
	created []*cluster.Object
	changed map[*cluster.Object]bool
}

// original picks, from one key's entries, the one that holds the key as it was when the operation first changed it. A key is
// backed up again whenever another writer gets to it first, so that is the last entry which shows none of the operation's own
// effects.
func (u *undoing) original(ctx context.Context, entries []backup.Entry) backup.Entry {
	original := entries[0]
	for _, entry := range entries[1:] {
		if entry.Again {
			break
		}
		if entry.Before != nil && original.Before != nil {
			was, is := cluster.Read(ctx, u.Store, *original.Before), cluster.Read(ctx, u.Store, *entry.Before)
			// The garbage collector marks dependents as soon as their owner has gone.
			if was.Deletion == nil && is.Deletion != nil && len(is.Owners) > 0 && is.UID == was.UID {
				break
			}
		}
		original = entry
	}
	return original
}

// reverse plans the undo of one key, from all its backup entries.
func (u *undoing) reverse(ctx context.Context, entries []backup.Entry) error {
	written := writtenValues(entries)
	entries = slices.DeleteFunc(slices.Clone(entries), func(e backup.Entry) bool { return e.Attaches })
	original, last := u.original(ctx, entries), entries[len(entries)-1]
	current, err := u.lookUp(ctx, last.Key)
	if err != nil {
		return err
	}
	var now etcdstore.KeyValue
	if current != nil {
		if now, err = stored(ctx, u.Store, last.Key); err != nil {
			return err
		}
	}
	asWritten := current != nil && containsValue(written, now.Value)
	marked := u.beganDeletion(ctx, last)
	stillMarked := marked && current != nil && current.UID == last.UID
	switch {
	case original.Before == nil:
		u.noteCreated(ctx, current, now, last, asWritten)
		return nil
	case stillMarked && current.Deletion == nil:
		return nil
	case stillMarked && !asWritten && isContainer(current):
		u.addFirmObjection(Conflict, last.Key, "the purge of %s is still running. Wait until it has gone, or run cancel-delete on it first", u.Name(last.Key))
		return nil
	case current == nil && last.Action != backup.Delete && !marked && !u.Overwrite:
		if u.addSkipObjection(Conflict, last.Key, "%s has been deleted since. --overwrite brings it back", u.Name(last.Key)) {
			u.skip(last.Key, "it has been deleted since")
		}
		return nil
	case current != nil && !asWritten && last.Action == backup.Delete && now.CreateRevision == last.Before.CreateRevision:
		// It was never deleted, but the garbage collector may be about to.
		if !u.progress.Fixed {
			u.plan.Targets = append(u.plan.Targets, last.Key)
		}
		u.allow(Sweep{Action: backup.Create, Scope: Dependents, Text: "returns of the other objects in the backup, if controllers delete them meanwhile"})
		return nil
	case current != nil && u.collateral[last.Key] && !holdsData(u.Index, current):
		u.skip(last.Key, "a controller deleted it, and a new one has taken its name")
		return nil
	case current != nil && u.onlyRetained(ctx, original):
		u.skip(last.Key, "its reclaim policy stays Retain: nothing here sets Delete again")
		return nil
	}
	r, err := u.offer(ctx, *original.Before, current, asWritten)
	if err != nil {
		return err
	}
	r.ownerless = original.Ownerless
	r.displaces = stillMarked || (current != nil && r.Deletion == nil && u.onlyControllersWrote(ctx, now, last))
	if owner := r.Controller(); current == nil && r.Resource == registry.EndpointSlices && owner != nil && owner.Kind == "Endpoints" &&
		u.Find(cluster.NamespaceRef(r.Namespace)) != nil {
		// The mirroring controller makes a new EndpointSlice as soon as the Endpoints return, and would then delete this one as a
		// duplicate.
		u.drop(r, "a controller mirrors the Endpoints again")
		return nil
	}
	if u.returns(r.Key) {
		u.guardKey(r)
	}
	if r.Deletion != nil && current == nil {
		u.say("What was being deleted returns in that state, and controllers carry on with it. To keep it, run cancel-delete next, or use restore.")
	}
	if r.Is(cluster.Unreadable) && u.returns(r.Key) {
		u.say("%s returns as unreadable as it was, and will fail lists again.", u.Name(r.Key))
	}
	return nil
}

// beganDeletion reports whether an entry marked its object for deletion.
func (u *undoing) beganDeletion(ctx context.Context, entry backup.Entry) bool {
	if entry.Before == nil || entry.After == nil {
		return false
	}
	was, is := cluster.Read(ctx, u.Store, *entry.Before), cluster.Read(ctx, u.Store, *entry.After)
	return was.Fault == nil && was.UID == is.UID && was.Deletion == nil && is.Deletion != nil
}

// onlyControllersWrote reports whether an object differs from what an entry wrote in no more than its status and the like.
func (u *undoing) onlyControllersWrote(ctx context.Context, now etcdstore.KeyValue, entry backup.Entry) bool {
	return entry.After != nil && u.sameIntent(ctx, now, *entry.After)
}

// guardKey objects to ciphertext unless its key has outlasted the operation. As for a restore, the key's name proves nothing.
func (u *undoing) guardKey(r *restoredObject) {
	locked := r.Lock()
	if locked == nil {
		return
	}
	witness := u.OldestSealedLike(r.Object)
	switch {
	case locked.Cause != nil:
		u.addObjection(Unverifiable, r.Key, "the API server could not read %s, and would not be ready: it is %v", u.Name(r.Key), locked)
	case locked.Provider == "kms" || witness == nil || witness.ModRevision > u.began:
		u.objectToUnprovedKey(r.Key, r.Object)
	}
}

// writtenValues lists the values of one key that are the operation's own work.
func writtenValues(entries []backup.Entry) (values [][]byte) {
	for _, entry := range entries {
		// Owner references may have been added to another writer's version.
		if entry.After == nil || (entry.Attaches && !containsValue(values, entry.Before.Value)) {
			continue
		}
		values = append(values, entry.After.Value)
		if entry.Whole != nil {
			values = append(values, entry.Whole)
		}
	}
	return values
}

func containsValue(values [][]byte, value []byte) bool {
	return slices.ContainsFunc(values, func(other []byte) bool { return bytes.Equal(other, value) })
}

// onlyRetained reports whether all that an entry did was to set a volume to Retain.
func (u *undoing) onlyRetained(ctx context.Context, entry backup.Entry) bool {
	ref, _ := u.Store.Layout.Parse(entry.Key)
	retain, holdsData := retainEdits[ref.Resource]
	if !holdsData || entry.After == nil {
		return false
	}
	before, beforeErr := u.Store.Read(ctx, *entry.Before)
	after, afterErr := u.Store.Read(ctx, *entry.After)
	if beforeErr != nil || afterErr != nil {
		return false
	}
	retained, err := before.Edit(retain)
	return err == nil && bytes.Equal(retained.Bytes(), after.Bytes())
}

func (u *undoing) noteCreated(ctx context.Context, current *cluster.Object, now etcdstore.KeyValue, entry backup.Entry, asWritten bool) {
	switch {
	case current == nil:
	case !asWritten && current.UID != entry.UID:
		u.skip(current.Key, "another object has taken its name, and is left alone")
	default:
		u.created = append(u.created, current)
		u.changed[current] = !asWritten && !slices.ContainsFunc(writtenValues([]backup.Entry{entry}), func(value []byte) bool {
			return u.sameIntent(ctx, now, etcdstore.KeyValue{Key: entry.Key, Value: value})
		})
	}
}

// sameIntent reports whether two versions of an object are equal apart from what Kubernetes' controllers write to it, such as its
// status.
func (b *builder) sameIntent(ctx context.Context, one, other etcdstore.KeyValue) bool {
	intent := func(kv etcdstore.KeyValue) map[string]any {
		value, err := b.Store.Read(ctx, kv)
		if err != nil {
			return nil
		}
		object, _ := value.Object()
		u := &unstructured.Unstructured{Object: object}
		generated.DropControllerWrites(u)
		if value.Kind == "ServiceAccount" && object != nil {
			object["secrets"] = withoutTokens(b.Index, u.GetNamespace(), object["secrets"])
		}
		return object
	}
	first := intent(one)
	return first != nil && reflect.DeepEqual(first, intent(other))
}

// withoutTokens gives a ServiceAccount's list of Secrets without those that Kubernetes put there, as it did before 1.24.
func withoutTokens(index *cluster.Index, namespace string, secrets any) (kept []map[string]any) {
	for _, secret := range itemsOf(secrets) {
		if name, _ := secret["name"].(string); !generated.IsToken(index, namespace, name) {
			kept = append(kept, secret)
		}
	}
	return kept
}

// madeByControllers reports whether Kubernetes made an object, so that an undo may remove it without a conflict. firstCreated is
// the revision of the first object that the operation created. An object that is older was only adopted, and one that the
// operation wrote may hold someone's later change, so those two count only if they are transient.
func (u *undoing) madeByControllers(ctx context.Context, o *cluster.Object, firstCreated int64) bool {
	if u.changed[o] || o.CreateRevision < firstCreated {
		return generated.Transient(u.Index, o) != ""
	}
	return generated.Anew(ctx, u.Index, o) != ""
}

// removeCreated removes what the operation made, but not at the cost of anything that was made or changed since.
func (u *undoing) removeCreated(ctx context.Context) {
	ours, firstCreated := map[*cluster.Object]bool{}, u.Store.Revision()
	for _, o := range u.created {
		ours[o], firstCreated = !u.changed[o], min(firstCreated, o.CreateRevision)
	}
	kept := map[*cluster.Object]bool{}
	for again := true; again; {
		again, u.removal = false, u.newRemoval(false)
		for _, o := range u.created {
			if !kept[o] {
				u.removal.add(o)
			}
		}
		u.removal.addLeftovers()
		for _, d := range u.removal.expand().Removals() {
			o := d.Object
			if ours[o] || u.Overwrite || u.returns(o.Key) || u.progress.Planned[o.Key].UID == Identity(o) || u.madeByControllers(ctx, o, firstCreated) {
				continue
			}
			// Keeping it means keeping whatever would take it along.
			root := o
			for with := u.removal.going[root]; with != nil && !u.removal.stays(with); with = u.removal.going[root] {
				root = with
			}
			if u.addSkipObjection(Conflict, o.Key, "%s was created or changed since, and would be removed. --overwrite removes it", u.Name(o.Key)) && !kept[root] {
				kept[root], again = true, true
				u.skip(root.Key, "it, or something that belongs to it, was created or changed since")
			} else if _, ours := ours[root]; !ours {
				u.removal.change.Spared[o.Key] = true // its Namespace, CRD or owner is already gone, so it can stay by itself
			}
		}
	}
	u.spareRunningPods()
}
