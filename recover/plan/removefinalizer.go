package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// RemoveFinalizer removes one finalizer, from metadata or from a Namespace's spec.
// Where the API server would then finish a deletion, it does so under the guards of [Delete].
type RemoveFinalizer struct {
	Targets   []registry.Target
	Finalizer string
}

// Spec implements [Request].
func (f RemoveFinalizer) Spec() Spec {
	return Spec{Kind: KindRemoveFinalizer, Targets: f.Targets, Finalizer: f.Finalizer}
}

func (f RemoveFinalizer) build(ctx context.Context, b *builder) error {
	if err := b.resolve(f.Targets, b.Catalog); err != nil {
		return err
	}
	r := b.newRepair()
	for _, key := range b.plan.Targets {
		o, err := r.findTarget(key)
		if err == nil && o != nil {
			err = f.removeFrom(ctx, r, o)
		}
		if err != nil {
			return err
		}
	}
	return r.finish(ctx)
}

func (f RemoveFinalizer) removeFrom(ctx context.Context, r *repair, o *cluster.Object) error {
	names, edits := o.Finalizers, []registry.Edit{registry.RemoveFinalizer(f.Finalizer)}
	if state := o.NamespaceState(); state != nil {
		names, edits = slices.Concat(names, state.Finalizers), append(edits, registry.RemoveNamespaceFinalizer(f.Finalizer))
	}
	switch has := slices.Contains(names, f.Finalizer); {
	case has && r.progress.Applied[o.Key] != 0:
		r.skip(o.Key, "a controller has put the finalizer back")
		return nil
	case !has && r.progress.Fixed:
		return nil
	case !has:
		return fmt.Errorf("the finalizer %s was %w on %s, which has %q", f.Finalizer, ErrNotFound, r.Name(o.Key), names)
	}
	edit := wireEdit(editRemoveFinalizer, f.Finalizer, edits...)
	value, err := readValue(ctx, r.Store, o.Key)
	if err == nil {
		value, err = edit.apply(value)
	}
	if err == nil {
		err = r.replace(ctx, o, r.summarize(ctx, o, value), edit)
	}
	if i := slices.Index(o.Finalizers, f.Finalizer); i >= 0 && len(r.plan.Targets) == 1 && (r.stays(o) || !unsafeToStripFinalizers(o.Resource)) {
		r.plan.Kubectl = r.kubectl("patch", o.Key, "--type=json", "-p", finalizer.RemovalPatch(i, f.Finalizer))
	}
	return err
}
