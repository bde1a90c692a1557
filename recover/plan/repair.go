package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// repair is a set of changes to objects in place. A change that removes the last finalizer becomes a delete instead.
type repair struct {
	*removal
	updates []Change
}

func (b *builder) newRepair() *repair { return &repair{removal: b.newRemoval(false)} }

// findTarget gives the object to repair at a target's key, or nil if nothing is left to do there.
func (r *repair) findTarget(key string) (*cluster.Object, error) {
	o := r.Get(key)
	switch _, isObject := r.Store.Layout.Parse(key); {
	case !isObject:
		return nil, fmt.Errorf("%w: %s is no API object, and only those can be repaired", registry.ErrBadTarget, key)
	case o == nil && !r.progress.Fixed:
		return nil, notFound(r.Index, key)
	case o == nil && !r.progress.Started() && r.progress.Planned[key].Action == backup.Update:
		return nil, fmt.Errorf("%w: %s has gone meanwhile", ErrStale, r.Name(key))
	case o == nil || r.skipsRejected(key):
		return nil, nil
	case r.replaced(o):
		r.skip(key, "a new object has taken its name, and is left alone")
		return nil, nil
	case o.Is(cluster.Locked):
		r.addFirmObjection(Unverifiable, key, "%s cannot be changed: it is %v", r.Name(key), o.Fault.Err)
		return nil, nil
	case o.Fault != nil:
		return nil, fmt.Errorf("%s cannot be read, so it must be restored or deleted instead: %w", r.Name(key), o.Fault.Err)
	}
	return o, nil
}

func (r *repair) summarize(ctx context.Context, o *cluster.Object, value registry.Value) *cluster.Object {
	return cluster.Read(ctx, r.Store, etcdstore.KeyValue{Key: o.Key, Value: value.Bytes()})
}

// replace plans the edit that turns o into next. If the API server would delete the object on such an update, it plans a delete
// instead, because nothing would finish the deletion after a direct write to etcd.
func (r *repair) replace(ctx context.Context, o, next *cluster.Object, edit partialEdit) error {
	held := len(next.Finalizers) > 0 || (next.NamespaceState() != nil && len(next.NamespaceState().Finalizers) > 0)
	if next.Deletion != nil && next.Deletion.Grace == 0 && !held {
		if r.progress.Planned[o.Key].Action == backup.Update {
			return fmt.Errorf("%w: the other finalizers of %s have gone meanwhile, so this would now delete it", ErrStale, r.Name(o.Key))
		}
		r.say("No finalizer is left on %s, so its deletion is finished, as the API server would finish it.", r.Name(o.Key))
		r.add(o)
		return nil
	}
	if next.Deletion != nil && !held {
		r.say("%s stays until its kubelet confirms that it has stopped, or until it is deleted by force.", r.Name(o.Key))
	}
	change, err := r.update(ctx, o, edit)
	r.updates = append(r.updates, change)
	return err
}

func (r *repair) finish(ctx context.Context) error {
	r.addLeftovers()
	stages, err := r.stages(ctx)
	var updates []Change
	for _, change := range r.updates {
		if r.stays(r.Get(change.Key)) {
			updates = append(updates, change)
		}
	}
	r.plan.Stages = slices.Concat(stages, [][]Change{updates})
	return err
}
