package recover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// verify accounts for all that was asked for: each key is as wanted, or is listed as unmet. Deletes need no check: the last plan
// found nothing left to delete.
func (o *operation) verify(ctx context.Context) error {
	for _, key := range o.unsureKeys() {
		o.addNote("etcd never answered a write to %s, and whether it was applied could not be told. The key is in the backup.", o.index.Name(key))
	}
	for _, skip := range o.plan.Skipped {
		if _, planned := o.progress.Planned[skip.Key]; planned && o.intentRecorded {
			o.result.Notes = append(o.result.Notes, fmt.Sprintf("%s: %s.", o.index.Name(skip.Key), skip.Why))
		}
	}
	if o.plan.Left > 0 {
		o.result.Notes = append(o.result.Notes, fmt.Sprintf("%d more matched after the keys were fixed, and were left.", o.plan.Left))
	}
	if err := o.verifyWritten(ctx); err != nil {
		return fmt.Errorf("verifying what was written: %w", err)
	}
	o.listUnwritten(ctx)
	var failures []error
	for _, key := range slices.Sorted(maps.Keys(o.progress.Rejected)) {
		failures = append(failures, fmt.Errorf("%s: %w", key, o.progress.Rejected[key]))
	}
	return errors.Join(failures...)
}

// listUnwritten adds to the unmet keys those that were asked for, and never written.
func (o *operation) listUnwritten(ctx context.Context) {
	unmet := slices.Concat(o.result.Unmet, o.plan.Unmet)
	for _, key := range slices.Concat(o.plan.NoCopy, o.plan.Lost) {
		if ref, _ := o.index.Store.Layout.Parse(key); generated.Why(ref.Resource) == "" && !generated.InEveryNamespace(ref) {
			unmet = append(unmet, plan.Unmet{Key: key, Why: plan.Lost})
		}
	}
	chosen := sets.New[string]()
	for _, objection := range o.plan.Accepted {
		if objection.Skips {
			chosen.Insert(objection.Key)
		}
	}
	for key, change := range o.progress.Planned {
		if change.Action != backup.Create || o.progress.Applied[key] != 0 || o.index.Get(key) != nil || chosen.Has(key) {
			continue
		}
		// A change that was only shown has no value.
		if change.Value == nil || !o.isDispensable(ctx, o.summarise(ctx, change)) {
			unmet = append(unmet, plan.Unmet{Key: key, Why: plan.NotApplied})
		}
	}
	slices.SortStableFunc(unmet, func(a, b plan.Unmet) int { return strings.Compare(a.Key, b.Key) })
	o.result.Unmet = slices.CompactFunc(unmet, func(a, b plan.Unmet) bool { return a.Key == b.Key })
}

// verifyWritten compares what this run created or updated with what its key holds now.
func (o *operation) verifyWritten(ctx context.Context) error {
	for _, key := range slices.Sorted(maps.Keys(o.landed)) {
		write, now := o.landed[key], o.index.Get(key)
		if write.Action == backup.Delete || write.Edit == plan.MarkDeletion || write.Lease != 0 || (now != nil && now.ModRevision == write.untouchedAt) {
			continue
		}
		written := o.summarise(ctx, write.Change)
		switch {
		case !written.IsAPIObject():
		case now == nil || (now.Deletion != nil && written.Deletion == nil):
			o.reportDeleted(ctx, write.Change, written)
		case written.Deletion != nil || o.isDispensable(ctx, written) && write.Edit == "":
		default:
			if err := o.compare(ctx, write.Change, written, now); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *operation) summarise(ctx context.Context, change plan.Change) *cluster.Object {
	return cluster.Read(ctx, o.index.Store, etcdstore.KeyValue{Key: change.Key, Value: change.Final(), Lease: change.Lease})
}

// isDispensable reports whether nothing is lost with an object, as it expires or Kubernetes makes another.
func (o *operation) isDispensable(ctx context.Context, object *cluster.Object) bool {
	return object.Lease != 0 || generated.Anew(ctx, o.index, object) != ""
}

func (o *operation) compare(ctx context.Context, change plan.Change, written, now *cluster.Object) error {
	kv, err := o.index.Store.Get(ctx, change.Key)
	if err != nil || kv == nil || bytes.Equal(kv.Value, change.Final()) {
		return err
	}
	unmet := plan.Unmet{Key: change.Key, Why: plan.Overwritten}
	switch {
	case now.Is(cluster.Unreadable):
		unmet.Why = plan.Unreadable
	case now.Fault != nil || written.Fault != nil:
		// Other bytes may be the same object, encrypted again.
		o.addNote("%s has been written again since, and the two values cannot be compared, as one cannot be read here.", o.index.Name(change.Key))
		return nil
	default:
		overwritten, by, err := change.Overwritten(ctx, o.index.Store, *kv)
		if err != nil || !overwritten {
			return err
		}
		unmet.By = by
	}
	o.result.Unmet = append(o.result.Unmet, unmet)
	return nil
}

func (o *operation) reportDeleted(ctx context.Context, change plan.Change, written *cluster.Object) {
	if !change.AsksToKeep() || written.Deletion != nil || o.isDispensable(ctx, written) || o.isDueForPurge(ctx, written) {
		o.result.Notes = append(o.result.Notes, fmt.Sprintf("%s was written, and has since been deleted.", o.index.Name(change.Key)))
		return
	}
	o.result.Unmet = append(o.result.Unmet, plan.Unmet{Key: change.Key, Why: plan.DeletedAgain, By: o.whoDeleted(ctx, change, written)})
}

// whoDeleted is empty unless the object itself shows which controller had to delete it. etcd does not record who deletes a key.
func (o *operation) whoDeleted(ctx context.Context, change plan.Change, written *cluster.Object) string {
	if written.Resource == registry.Jobs {
		var job batchv1.Job
		value, err := o.index.Store.Read(ctx, etcdstore.KeyValue{Key: change.Key, Value: change.Value})
		if err == nil && value.Into(&job) == nil && job.Spec.TTLSecondsAfterFinished != nil && job.Status.CompletionTime != nil {
			return "ttl-after-finished-controller"
		}
	}
	_, detached := o.progress.Detached[change.Key]
	hasOwner := slices.ContainsFunc(written.Owners, func(owner registry.Owner) bool {
		_, gone := o.index.Owner(written, owner)
		return !gone
	})
	if len(written.Owners) > 0 && !hasOwner && !detached {
		return "garbage-collector"
	}
	return ""
}

// isDueForPurge reports whether an object's Namespace or CRD is being deleted, and was not meant to stay. An undo puts back
// deletion states too, and a repair may be just what lets a purge go on.
func (o *operation) isDueForPurge(ctx context.Context, written *cluster.Object) bool {
	for _, ref := range []registry.Ref{cluster.NamespaceRef(written.Namespace), cluster.DefinitionRef(written.Resource)} {
		key := o.index.Key(ref)
		if write, ours := o.landed[key]; ours && write.Action != backup.Delete && o.summarise(ctx, write.Change).Deletion == nil {
			continue
		}
		container := o.index.Get(key)
		purged := container == nil && (o.progress.Applied[key] != 0 || o.purging.Has(key))
		if purged || (container != nil && container.Deletion != nil) {
			return true
		}
	}
	return false
}

// purgingContainers gives the keys of the Namespaces and CRDs that are being deleted.
func purgingContainers(index *cluster.Index) sets.Set[string] {
	keys := sets.New[string]()
	for _, container := range slices.Concat(index.All(registry.Namespaces), index.All(registry.Definitions)) {
		if container.Deletion != nil {
			keys.Insert(container.Key)
		}
	}
	return keys
}
