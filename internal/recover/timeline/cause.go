package timeline

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// findCause sets the creation or deletion that a change follows from, if there is one.
func (r *reader) findCause(ctx context.Context, ref registry.Ref, c past.Change, v *verdict) error {
	switch {
	case v.now.removal != nil:
		v.cause = r.beginnings[v.now.removal]
	case v.action.Removes():
		v.begins = r.beginDeletion(ctx, c, v.before, v.now)
		if err := r.cascades.link(ctx, v.begins); err != nil {
			return err
		}
		v.cause = r.beginnings[v.begins.cause]
	case v.action == Changed:
		v.cause = r.beginnings[r.cascades.purgeOf(ref)]
	default:
		v.cause = r.creationBehind(ctx, v.now)
	}
	return nil
}

// findUninstall makes the write by which Helm begins an uninstall the start of a deletion, and the cause of what Helm then deletes.
func (r *reader) findUninstall(ctx context.Context, ref registry.Ref, c past.Change, v *verdict) {
	if v.uninstall = r.uninstalls.note(ctx, r.store, ref, c); v.uninstall != nil {
		v.action = Terminating
		return
	}
	_, isRecord := releaseOfRecord(ref)
	if v.cause == nil && (isRecord || v.action.Removes()) {
		v.cause = r.uninstalled[r.uninstalls.behind(ctx, r.store, v.now.stored, ref, c.ModRevision)]
	}
}

// beginDeletion describes a deletion from the first of its changes that the reader meets.
func (r *reader) beginDeletion(ctx context.Context, c past.Change, before, now *state) *deletion {
	d := r.newDeletion(c)
	d.copy = &past.Copy{KeyValue: now.stored, Dying: !before.known || before.terminating()}
	if !now.known {
		return d
	}
	d.object = cluster.Read(ctx, r.store, now.stored)
	if d.object.Deletion != nil {
		d.requested = d.object.Deletion.Requested()
	}
	return d
}

// creationBehind finds the creation of a new object's owner, or of a new volume's claim.
func (r *reader) creationBehind(ctx context.Context, created *state) *Entry {
	if !created.known {
		return nil
	}
	for _, uid := range followed(cluster.Read(ctx, r.store, created.stored)) {
		if cause := r.creations[uid]; cause != nil {
			return cause
		}
	}
	return nil
}

// remember records the object's new state, and whether the change can be the cause of later ones. e is nil if it cannot.
func (r *reader) remember(ref registry.Ref, c past.Change, v verdict, e *Entry) {
	if v.now == nil {
		return
	}
	if c.Deleted {
		delete(r.objects, c.Key)
	} else {
		r.objects[c.Key] = v.now
	}
	if !c.Deleted && !v.now.terminating() {
		r.cascades.supersede(ref, v.now.meta.UID, c)
	}
	if v.action.Removes() {
		delete(r.creations, v.now.meta.UID)
	}
	switch {
	case e == nil:
	case v.uninstall != nil:
		r.uninstalled[v.uninstall] = e
	case v.begins != nil:
		r.cascades.add(v.begins)
		r.beginnings[v.begins] = e
		v.now.removal = v.begins
	case v.action == Created && v.now.meta.UID != "":
		r.creations[v.now.meta.UID] = e
	}
}
