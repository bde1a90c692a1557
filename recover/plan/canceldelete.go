package plan

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// CancelDelete keeps objects that are being deleted, with the content and dependents that their deletion has marked.
type CancelDelete struct {
	// Give Targets or Selection. Of a selection, only what is being deleted is a target.
	Targets   []registry.Target
	Selection *Selection
	// Past opens the WAL and backups, to list what a purge has taken. It is called only if the deletion began before etcd's
	// history does, so that it never delays the race with a purge that has just begun. It may be nil.
	Past func(context.Context) (*past.Past, error)
	// Paths are the --from arguments, which the undelete that the plan offers repeats.
	Paths []string
}

// Spec implements [Request].
func (c CancelDelete) Spec() Spec {
	return Spec{Kind: KindCancelDelete, Targets: c.Targets, Selection: c.Selection, From: c.Paths}
}

type cancelling struct {
	*repair
	request CancelDelete
	kept    []*cluster.Object
	seen    map[*cluster.Object]bool
}

func (c CancelDelete) build(ctx context.Context, b *builder) error {
	if err := c.fixTargets(ctx, b); err != nil {
		return err
	}
	s := &cancelling{repair: b.newRepair(), request: c, seen: map[*cluster.Object]bool{}}
	var targets []*cluster.Object
	for _, key := range b.plan.Targets {
		o, err := s.findTarget(key)
		switch {
		case err != nil:
			return err
		case o == nil:
		case o.Deletion == nil && b.progress.Applied[key] == 0:
			b.skip(key, "it is not being deleted")
		default:
			targets = append(targets, o)
			s.seen[o] = true
		}
	}
	for _, o := range targets {
		if s.guardDeletedAgain(o) {
			continue
		}
		s.keep(o, o)
		s.allowLaterMarks(o)
		if err := s.reportPurge(ctx, o); err != nil {
			return err
		}
	}
	var changes []Change
	for _, o := range s.kept {
		change, err := b.update(ctx, o, wireEdit(editClearDeletion, "", registry.ClearDeletion(o.Resource)...))
		if err != nil {
			return err
		}
		changes = append(changes, change)
	}
	b.stage(changes...)
	return nil
}

func (c CancelDelete) fixTargets(ctx context.Context, b *builder) error {
	if c.Selection == nil {
		return b.resolve(c.Targets, b.Catalog)
	}
	chosen, err := b.choose(ctx, b.Index, c.Selection, b.findings())
	for _, o := range chosen {
		if !b.progress.Fixed && o.Deletion != nil {
			b.plan.Targets = append(b.plan.Targets, o.Key)
		}
	}
	return err
}

// allowLaterMarks adds the sweeps for what a purge or the garbage collector has yet to mark for deletion.
func (s *cancelling) allowLaterMarks(o *cluster.Object) {
	if isContainer(o) {
		s.allow(Sweep{Action: backup.Update, Edit: editClearDeletion, Scope: Inside, Key: o.Key, Text: "cancelled deletions " + s.describeInside(o.Key)})
	}
	s.allow(Sweep{Action: backup.Update, Edit: editClearDeletion, Scope: Dependents, Text: "cancelled deletions of the dependents of what is kept"})
}

// guardDeletedAgain objects to keeping an object that a controller would delete again at once, and reports whether o is one.
func (s *cancelling) guardDeletedAgain(o *cluster.Object) bool {
	above := []*cluster.Object{s.Find(cluster.NamespaceRef(o.Namespace)), s.Find(cluster.DefinitionRef(o.Resource))}
	if len(o.Owners) == 1 {
		if owner, _ := s.Owner(o, o.Owners[0]); owner != nil && owner.HasFinalizer(finalizer.Foreground) {
			above = append(above, owner)
		}
	}
	var why string
	if i := slices.IndexFunc(above, func(a *cluster.Object) bool { return a != nil && a.Deletion != nil && !s.seen[a] }); i >= 0 {
		why = s.Name(above[i].Key) + " is being deleted: cancel that instead"
	} else if s.ownerless(o) {
		why = "its owners are gone: restore one, or edit its ownerReferences away, first"
	}
	if why != "" && s.addSkipObjection(Conflict, o.Key, "%s would be deleted again at once, as %s", s.Name(o.Key), why) {
		s.skip(o.Key, "it would be deleted again at once")
	}
	return why != ""
}

// keep cancels the deletion of o, and of the content and dependents that were marked because target was deleted.
func (s *cancelling) keep(o, target *cluster.Object) {
	if (o.Deletion != nil || s.finalizedMeanwhile(o)) && !s.skipsRejected(o.Key) {
		s.kept = append(s.kept, o)
		s.sayWhatKeepingMeans(o)
	}
	s.keepSnapshotContent(o)
	for _, child := range slices.Concat(s.Inside(o.Ref), s.Dependents(o.UID)) {
		if s.seen[child] || (child.Deletion == nil && s.progress.Applied[child.Key] == 0) {
			continue
		}
		s.seen[child] = true
		if why := s.whyNotCancelled(child, target); why != "" {
			s.skip(child.Key, why)
		} else {
			s.keep(child, target)
		}
	}
}

// finalizedMeanwhile reports whether a purge that was already running has changed a Namespace after its deletion was cancelled, by
// removing its finalizer or setting conditions. The Namespace must then be cleared again.
func (s *cancelling) finalizedMeanwhile(o *cluster.Object) bool {
	state := o.NamespaceState()
	return state != nil && (!slices.Contains(state.Finalizers, finalizer.Namespace) || len(state.Failures) > 0)
}

// whyNotCancelled says why the deletion of a target's content or dependent is left to run, or "" if it is cancelled too.
func (s *cancelling) whyNotCancelled(child, target *cluster.Object) string {
	_, planned := s.progress.Planned[child.Key]
	switch {
	case child.Fault != nil:
		return "it cannot be read"
	case child.Deletion == nil:
		return ""
	case child.Pod() != nil && child.Pod().Node != "":
		return "its kubelet has been told to stop it, and never starts it again"
	case s.ownerless(child):
		return "its owners are gone, so it would be deleted again"
	case target.Deletion != nil && child.Deletion.Requested().Before(target.Deletion.Requested()),
		target.Deletion == nil && !planned && (s.progress.Spared[child.Key] || s.progress.Applied[target.Key] == EarlierRun):
		return "its own deletion began earlier"
	}
	return ""
}

func (s *cancelling) sayWhatKeepingMeans(o *cluster.Object) {
	var partner *cluster.Object
	switch {
	case o.Pod() != nil && o.Pod().Node != "":
		s.say("A kubelet that has begun to stop %s never starts it again: only its record is kept.", s.Name(o.Key))
	case o.Resource == registry.Volumes:
		partner = s.ClaimOf(o)
	case o.Resource == registry.Claims:
		partner = s.VolumeOf(o)
	case !isContainer(o):
		s.say("Clean-up that a finalizer's controller has already done is not reversed.")
	}
	if partner != nil && partner.Deletion != nil && !s.seen[partner] {
		s.say("%s is being deleted too: cancel that as well to keep the data in use.", s.Name(partner.Key))
	}
}
