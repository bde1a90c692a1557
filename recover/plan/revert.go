package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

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
	reverted map[string]registry.Value
	rules    map[ruleSet]*reversal.Rules
}

// build orders the stages so that nothing lacks what it needs in between: deletions are cancelled, objects return, fields go back,
// and only then does anything go.
func (r Revert) build(ctx context.Context, b *builder) error {
	s := &reverting{
		repair: b.newRepair(), request: r, changes: r.Found.Changes,
		created: map[*cluster.Object]life{}, reverted: map[string]registry.Value{}, rules: map[ruleSet]*reversal.Rules{},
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
	b.plan.Stages = slices.Concat([][]Change{append(takeDefaults(returns, early), cancels...)}, returns, [][]Change{updates}, removals)
	// An object that needs no return is not left alone if its fields go back.
	updated := sets.New[string]()
	for _, change := range slices.Concat(cancels, updates) {
		updated.Insert(change.Key)
	}
	b.plan.Skipped = slices.DeleteFunc(b.plan.Skipped, func(skip Skip) bool { return skip.Why == isThereAlready && updated.Has(skip.Key) })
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

// fallShort names what cannot be taken back.
func (b *builder) fallShort(key string, shortfall Shortfall, why string) {
	b.skip(key, why)
	b.plan.Unmet = append(b.plan.Unmet, Unmet{Key: key, Why: shortfall})
}
