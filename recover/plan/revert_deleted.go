package plan

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// deletionsToCancel lists what the selected deletions have marked, and is still there. The late ones would be collected again unless
// their owners return first.
func (s *reverting) deletionsToCancel() (early, late []*cluster.Object) {
	c := &cancelling{repair: s.repair, seen: map[*cluster.Object]bool{}}
	var marked []*cluster.Object
	for _, key := range slices.Sorted(maps.Keys(s.changes.Marks)) {
		o := s.Get(key)
		planned := s.progress.Planned[key]
		switch {
		case o == nil && planned.Action == backup.Update && s.progress.Applied[key] == 0:
			s.fallShort(key, NotApplied, "its deletion has finished meanwhile; undelete brings it back")
		case o == nil || o.Fault != nil || o.UID != s.changes.Marks[key] || (o.Deletion == nil && s.progress.Applied[key] == 0):
		case o.Pod() != nil && o.Pod().Node != "":
			if o.Controller() == nil {
				s.fallShort(key, NotApplied, "its kubelet has been told to stop it, and never starts it again; undelete it once it has gone")
			}
		default:
			marked = append(marked, o)
			c.seen[o] = true
		}
	}
	for _, o := range marked {
		if s.ownerless(o) && slices.ContainsFunc(o.Owners, func(owner registry.Owner) bool { return s.ownerReturns(o, owner) }) {
			late = append(late, o)
		} else if !c.guardDeletedAgain(o) {
			c.keep(o, o)
			c.allowLaterMarks(o)
		}
	}
	return c.kept, cluster.Where(late, func(o *cluster.Object) bool { return o.Deletion != nil })
}

func (s *reverting) ownerReturns(o *cluster.Object, owner registry.Owner) bool {
	found, _ := s.request.From.Owner(o, owner)
	return found != nil
}

// planKept cancels the deletion of some objects. A key is written once, so that also takes back their changes, which leave changed.
func (s *reverting) planKept(ctx context.Context, kept []*cluster.Object, changed map[*cluster.Object]life) (changes []Change, err error) {
	for _, o := range kept {
		if changes, err = s.appendUpdate(ctx, changes, o, changed[o], true); err != nil {
			return nil, err
		}
		delete(changed, o)
	}
	return changes, nil
}

// planReturns plans the deletions' part as an undelete does. The deletions of early and late are cancelled.
func (s *reverting) planReturns(ctx context.Context, early, late []*cluster.Object) error {
	u := s.request.Undelete
	returns := u.gather(s.builder)
	returns.kept = sets.New(slices.Concat(early, late)...)
	for key := range s.changes.Marks {
		// A purge that has begun runs to its end, and so may take what is there now.
		if o := s.Get(key); o != nil && isContainer(o) && (returns.kept.Has(o) || s.progress.Applied[key] != 0) {
			returns.wantContent(u.From.Get(key))
		}
	}
	err := returns.offerWanted(ctx)
	for _, r := range returns.sorted() {
		if err == nil {
			err = s.prepareReturn(ctx, returns.restoreSet, r)
		}
	}
	if err == nil {
		err = returns.conclude(ctx)
	}
	u.report(returns)
	// Only a restore sets Retain unasked. What a revert removes is guarded as a delete is.
	s.RetainVolumes = s.retainsAll
	return err
}

// prepareReturn takes back what the selection changed in an object before it deleted it, and lets the object displace what the
// selection put in its place.
func (s *reverting) prepareReturn(ctx context.Context, set *restoreSet, r *restoredObject) error {
	if l, replaced := s.created[r.current]; replaced {
		delete(s.created, r.current)
		r.displaces = s.mayDisplace(ctx, r.current, l)
	}
	r.displaces = r.displaces || (timeline.UninstallHasMarked(r.current) && r.current.UID == r.UID)
	steps := s.changes.Steps[r.Key]
	if len(steps) == 0 || r.Fault != nil {
		return nil
	}
	if slices.ContainsFunc(steps, func(step timeline.Step) bool { return step.Lost }) {
		s.fallShort(r.Key, Lost, "it returns as it was last, as its state before a change is not on record")
	}
	kv := etcdstore.KeyValue{Key: r.Key, Value: r.value, Lease: r.Lease}
	value, err := s.Store.Read(ctx, kv)
	if err != nil {
		return err
	}
	l, err := s.readLife(ctx, r.Object, steps)
	if err != nil {
		s.fallShort(r.Key, NotApplied, "it returns as it was last, as "+err.Error())
		return nil
	}
	back, ok := s.takeBack(ctx, r.Object, value, l.steps)
	if !ok {
		return nil
	}
	if kv.Value, err = s.Store.Seal(ctx, r.Key, back.value); err != nil {
		return err
	}
	// Offering it again keeps a volume at Retain.
	again, err := set.offer(ctx, kv, r.current, false)
	if err == nil {
		again.displaces = r.displaces
	}
	return err
}

// takeDefaults takes out of some stages the objects that controllers make in a namespace as soon as its deletion is cancelled.
func takeDefaults(stages [][]Change, kept []*cluster.Object) (defaults []Change) {
	refs := sets.New[registry.Ref]()
	for _, o := range kept {
		refs.Insert(o.Ref)
	}
	for i, stage := range stages {
		stages[i] = nil
		for _, change := range stage {
			if o := change.summary; change.Action == backup.Create && generated.InEveryNamespace(o.Ref) && refs.Has(cluster.NamespaceRef(o.Namespace)) {
				defaults = append(defaults, change)
			} else {
				stages[i] = append(stages[i], change)
			}
		}
	}
	return defaults
}
