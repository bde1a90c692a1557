package plan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/reversal"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Revert takes back all that a selection of the past did: what was deleted returns, changed fields get their earlier values, and
// what was created goes.
type Revert struct {
	// Undelete is the part that deals with deletions. Its search must be one that reverts.
	Undelete
	// Clock gives the deletionTimestamp of what cannot go at once.
	Clock func() time.Time
}

// Spec implements [Request].
func (r Revert) Spec() Spec {
	spec := r.Undelete.Spec()
	spec.Kind = KindRevert
	return spec
}

// UndeleteIn gives the part of a request that was found by searching the past. It reports false if there is none.
func UndeleteIn(request Request) (Undelete, bool) {
	if revert, ok := request.(Revert); ok {
		return revert.Undelete, true
	}
	undelete, ok := request.(Undelete)
	return undelete, ok
}

// reverting is a [Revert] while it is planned.
type reverting struct {
	*repair
	request Revert
	changes *timeline.Changes
	// created holds the objects that the selection made, and that are still there.
	created map[*cluster.Object]life
	// reverted holds, by key, what each object that is changed or returns will be.
	reverted map[string]reversal.Object
	rules    map[ruleSet]*reversal.Rules
}

// life is the selected steps of one object.
type life struct {
	// createdAt is 0, and first nil, unless its creation is selected.
	createdAt int64
	first     reversal.Object
	steps     []reversal.Step
}

// build orders the stages so that nothing lacks what it needs in between: deletions are cancelled, objects return, fields go back,
// and only then does anything go.
func (r Revert) build(ctx context.Context, b *builder) error {
	s := &reverting{
		repair: b.newRepair(), request: r, changes: r.Found.Changes,
		created: map[*cluster.Object]life{}, reverted: map[string]reversal.Object{}, rules: map[ruleSet]*reversal.Rules{},
	}
	if err := s.chooseTargets(); err != nil {
		return err
	}
	b.plan.NoCopy = r.Found.Lost
	early, late := s.deletionsToCancel()
	changed := map[*cluster.Object]life{}
	for _, key := range slices.Sorted(maps.Keys(s.changes.Steps)) {
		o := s.Get(key)
		switch l, found := s.lifeOf(ctx, key, o); {
		case !found:
		case l.createdAt > 0:
			s.created[o] = l
		default:
			changed[o] = l
		}
	}
	isCreated := func(o *cluster.Object) bool { return s.created[o].createdAt > 0 }
	early = slices.DeleteFunc(early, isCreated)
	late = slices.DeleteFunc(late, isCreated)
	if err := s.planReturns(ctx, early, late); err != nil {
		return err
	}
	returns := b.plan.Stages
	cancels, err := s.planKept(ctx, early, changed)
	if err != nil {
		return err
	}
	updates, err := s.planKept(ctx, late, changed)
	if err != nil {
		return err
	}
	for _, o := range inKeyOrder(changed) {
		if updates, err = s.appendUpdate(ctx, updates, o, changed[o], false); err != nil {
			return err
		}
	}
	removals, err := s.planRemovals(ctx)
	b.plan.Stages = slices.Concat([][]Change{cancels}, returns, [][]Change{updates}, removals)
	s.sayWhatToPause(ctx)
	return err
}

func inKeyOrder[T any](objects map[*cluster.Object]T) []*cluster.Object {
	return slices.SortedFunc(maps.Keys(objects), func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
}

func (s *reverting) chooseTargets() error {
	if !s.progress.Fixed {
		targets := sets.KeySet(s.changes.Steps).Union(sets.KeySet(s.changes.Marks))
		for _, c := range s.request.Found.Copies {
			targets.Insert(c.Root)
		}
		s.plan.Targets = sets.List(targets)
	}
	if len(s.changes.Borderline) > 0 {
		s.say("The cluster's clock cannot tell whether %s changed inside the window or outside it. --audit-log tells.", s.Name(s.changes.Borderline[0])+andMore(len(s.changes.Borderline)-1))
	}
	if len(s.plan.Targets) == 0 {
		return nil
	}
	return s.resolve(nil, s.Catalog)
}

func andMore(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" and %d more", n)
}

// lifeOf reads the steps that were made to an object, which may be nil. It reports false, and says why, if none can be taken back.
func (s *reverting) lifeOf(ctx context.Context, key string, o *cluster.Object) (l life, found bool) {
	steps := s.changes.Steps[key]
	switch {
	case o == nil:
		if !steps[0].Created && !s.returnsAt(key) {
			s.skip(key, "it has been deleted since")
		}
		return l, false
	case o.Is(cluster.Locked):
		s.addFirmObjection(Unverifiable, key, "%s cannot be compared with its past: it is %v. Give --encryption-config, or --exclude it", s.Name(key), o.Fault.Err)
		return l, false
	case o.Fault != nil:
		s.fallShort(key, Unreadable, "it cannot be read; `undelete --at TIME --overwrite` replaces it whole")
		return l, false
	}
	l, err := s.readLife(ctx, o, steps)
	if err != nil {
		s.fallShort(key, NotApplied, err.Error()+"; `undelete --at TIME --overwrite` replaces it whole")
		return l, false
	}
	found = l.createdAt > 0 || len(l.steps) > 0
	if hasLostStep(steps, o) && l.createdAt == 0 {
		s.fallShort(key, Lost, "its state before a change is not on record; add a backup from before then with --from")
	} else if !found && !s.returnsAt(key) && !steps[0].Created {
		s.skip(key, "another object has taken its name, and is left alone")
	}
	return l, found
}

// returnsAt reports whether a selected deletion has a copy at a key, whose changes go back when it returns.
func (s *reverting) returnsAt(key string) bool {
	_, found := slices.BinarySearchFunc(s.request.Found.Copies, key, func(c timeline.Copy, key string) int { return strings.Compare(c.Key, key) })
	return found
}

func hasLostStep(steps []timeline.Step, o *cluster.Object) bool {
	return slices.ContainsFunc(steps, func(step timeline.Step) bool { return step.Lost && step.Revision >= o.CreateRevision })
}

// readLife decodes the steps of one object, among those of all that have had its name.
func (s *reverting) readLife(ctx context.Context, o *cluster.Object, steps []timeline.Step) (l life, _ error) {
	for _, step := range steps {
		if step.Lost {
			continue
		}
		after, err := s.readState(ctx, o, step.After)
		if err != nil {
			return l, err
		}
		if uidOf(after) != o.UID {
			continue
		}
		if step.Created {
			l = life{createdAt: step.Revision, first: after}
			continue
		}
		before, err := s.readState(ctx, o, step.Before)
		if err != nil {
			return l, err
		}
		if uidOf(before) != o.UID {
			return l, errors.New("it was written over another object of its name")
		}
		l.steps = append(l.steps, reversal.Step{Before: before, After: after})
	}
	return l, nil
}

func (s *reverting) readState(ctx context.Context, o *cluster.Object, stored []byte) (reversal.Object, error) {
	value, err := s.Store.Read(ctx, etcdstore.KeyValue{Key: o.Key, Value: stored})
	if err != nil {
		return nil, fmt.Errorf("an earlier state of it cannot be read: %w", err)
	}
	if value.APIVersion != o.APIVersion {
		return nil, fmt.Errorf("it was stored as %s, and is now %s, where a field may mean something else", value.APIVersion, o.APIVersion)
	}
	return decodeWhole(o.Key, value)
}

// decodeWhole fails if decoding a value and encoding it again would lose anything.
func decodeWhole(key string, value registry.Value) (reversal.Object, error) {
	if checkLossless(key, value) != nil {
		return nil, errors.New("it has content that this build would drop")
	}
	return value.Object()
}

func uidOf(object reversal.Object) types.UID {
	return (&unstructured.Unstructured{Object: object}).GetUID()
}

// fallShort names what cannot be taken back.
func (b *builder) fallShort(key string, shortfall Shortfall, why string) {
	b.skip(key, why)
	b.plan.Unmet = append(b.plan.Unmet, Unmet{Key: key, Why: shortfall})
}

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
