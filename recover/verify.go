package recover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// verify checks that what was created or updated is still there. Deletes need no check: the last plan found nothing left to
// delete.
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
	var collected []string
	for _, made := range o.result.Changes {
		change, now := o.saved[made.Key], o.index.Get(made.Key)
		if change.Action == backup.Delete || !o.intentRecorded || change.Lease != 0 {
			continue
		}
		if now != nil && now.Deletion == nil {
			continue
		}
		written := cluster.Read(ctx, o.index.Store, etcdstore.KeyValue{Key: change.Key, Value: change.Value})
		switch gone := now == nil || (now.Deletion != nil && written.Deletion == nil); {
		case !gone || !written.IsAPIObject():
		case change.Action == backup.Create && len(written.Owners) > 0 && !o.expectedToGo(written):
			collected = append(collected, made.Key)
		default:
			o.result.Notes = append(o.result.Notes, fmt.Sprintf("%s was written, and a controller has since deleted it.", o.index.Name(made.Key)))
		}
	}
	var failures []error
	for _, key := range slices.Sorted(maps.Keys(o.progress.Rejected)) {
		failures = append(failures, fmt.Errorf("%s: %w", key, o.progress.Rejected[key]))
	}
	if len(collected) > 0 {
		failures = append(failures, fmt.Errorf("%d of the objects that returned were deleted again, among them %s: the garbage collector remembers absent owners, so restart kube-controller-manager and run this again",
			len(collected), o.index.Name(collected[0])))
	}
	return errors.Join(failures...)
}

// expectedToGo reports whether it is normal for an object that was written to be deleted again. For one thing, an undo puts back
// deletion states too.
func (o *operation) expectedToGo(written *cluster.Object) bool {
	for _, ref := range []registry.Ref{cluster.NamespaceRef(written.Namespace), cluster.DefinitionRef(written.Resource)} {
		// If this operation wrote the Namespace or CRD and it is gone again, its purge has finished.
		if container := o.index.Find(ref); (container != nil && container.Deletion != nil) || (container == nil && o.progress.Applied[o.index.Key(ref)] != 0) {
			return true
		}
	}
	// A pod's controller may delete it at any time, to scale down.
	return written.Deletion != nil || written.Resource == registry.Pods
}
