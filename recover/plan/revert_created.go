package plan

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/reversal"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// planRemovals removes what the selection created, as `kubectl delete` would. What has a finalizer is marked a stage ahead, while
// the operator that was created beside it can still clean up.
func (s *reverting) planRemovals(ctx context.Context) ([][]Change, error) {
	for o := range s.created {
		if o.Deletion != nil || s.progress.Applied[o.Key] != 0 {
			delete(s.created, o)
			s.skip(o.Key, whyStillThere(o))
		}
	}
	if !s.Overwrite {
		s.guardCreations(ctx)
	}
	var first, rest []Change
	for _, o := range inKeyOrder(s.created) {
		if s.skipsRejected(o.Key) {
			continue
		}
		if value, err := readValue(ctx, s.Store, o.Key); err == nil {
			s.sayIfPruned(value)
		}
		s.guardProtected(o.Key, o)
		if o.Pod() == nil {
			s.guardNodes(o)
		}
		change, err := s.deleteGracefully(ctx, o, s.request.Clock)
		switch {
		case err != nil:
			return nil, err
		case change.Edit == MarkDeletion && !isContainer(o):
			first = append(first, change)
		default:
			rest = append(rest, change)
		}
	}
	return [][]Change{first, rest}, nil
}

// guardCreations objects to removing what others have changed, or have come to depend on. What is left for that reason keeps in
// turn what it depends on.
func (s *reverting) guardCreations(ctx context.Context) {
	needs := s.dependencies(ctx)
	staying := slices.DeleteFunc(inKeyOrder(needs), func(o *cluster.Object) bool { return s.created[o].createdAt > 0 })
	object := func(o *cluster.Object, why string) {
		if s.addSkipObjection(Conflict, o.Key, "%s would be removed, and %s. --overwrite removes it anyway", s.Name(o.Key), why) {
			s.skip(o.Key, why)
			delete(s.created, o)
			staying = append(staying, o)
		}
	}
	for _, o := range inKeyOrder(s.created) {
		if why := s.whyNotAsCreated(ctx, o, s.created[o]); why != "" {
			object(o, why)
		}
	}
	for i := 0; i < len(staying); i++ {
		for _, needed := range needs[staying[i]] {
			if _, going := s.created[needed]; going {
				object(needed, s.Name(staying[i].Key)+" has come to depend on it")
			}
		}
	}
}

// whyNotAsCreated names the fields that others have changed in a created object. Kubernetes' own writes and finalizers do not count.
func (s *reverting) whyNotAsCreated(ctx context.Context, o *cluster.Object, l life) string {
	if o.ModRevision == l.createdAt {
		return ""
	}
	_, now, err := readWhole(ctx, s.Store, o.Key)
	if err != nil {
		return "whether it has been changed since cannot be told"
	}
	steps, err := l.steps.decode()
	if err != nil {
		return "whether it has been changed since cannot be told"
	}
	paths := sets.New[string]()
	last := l.first
	for _, step := range append(steps, reversal.Step{Before: now}) {
		differences, err := reversal.Differences(reversal.Step{Before: last, After: step.Before})
		if err != nil {
			return "whether it has been changed since cannot be told"
		}
		for _, d := range differences {
			if !isKubernetesWrite(o, d) {
				paths.Insert(d.Path.String())
			}
		}
		last = step.After
	}
	if paths.Len() == 0 {
		return ""
	}
	return fmt.Sprintf("its %s%s has been changed since", sets.List(paths)[0], andMore(paths.Len()-1))
}

func isKubernetesWrite(o *cluster.Object, d reversal.Difference) bool {
	isOwn := func(manager string) bool { return slices.Contains(generated.Managers, manager) }
	// A binding leaves no entry in managedFields.
	isBinding := o.Pod() != nil && (d.Path.Under("spec", "nodeName") || (d.Path.Under("metadata") && len(d.Managers) == 0 && strings.Contains(d.Path.String(), "topology.kubernetes.io/")))
	return isBinding || d.Path.Under("metadata", "finalizers") || slices.ContainsFunc(d.Managers, isOwn)
}

// dependencies gives, for each object that someone wrote, the created objects that own it, contain it, or are named in it.
func (s *reverting) dependencies(ctx context.Context) map[*cluster.Object][]*cluster.Object {
	needs := map[*cluster.Object][]*cluster.Object{}
	need := func(user, needed *cluster.Object) {
		if user != needed && s.created[needed].createdAt > 0 && !slices.Contains(needs[user], needed) {
			needs[user] = append(needs[user], needed)
		}
	}
	// The empty namespace stands for all.
	namespaces, since := sets.New[string](), int64(math.MaxInt64)
	for _, o := range inKeyOrder(s.created) {
		namespaces.Insert(o.Namespace)
		since = min(since, s.created[o].createdAt)
		for _, user := range slices.Concat(s.Dependents(o.UID), s.Inside(o.Ref)) {
			if s.isWritten(ctx, user) {
				need(user, o)
			}
		}
	}
	table := maps.Clone(references)
	maps.Copy(table, localReferences)
	for _, user := range s.Objects() {
		if user.ModRevision < since || !namespaces.HasAny("", user.Namespace) || hasNoReferences(user.Resource) || !s.isWritten(ctx, user) {
			continue
		}
		fields, _ := s.fieldsAfterwards(ctx, user.Key) // what cannot be decoded shows no reference
		walkReferences(s.Catalog, table, fields, user.Namespace, func(ref registry.Ref, _ bool) { need(user, s.Find(ref)) })
	}
	return needs
}

// fieldsAfterwards gives an object as the revert leaves it.
func (s *reverting) fieldsAfterwards(ctx context.Context, key string) (reversal.Object, error) {
	if value, found := s.reverted[key]; found {
		return value.Object()
	}
	_, fields, err := readWhole(ctx, s.Store, key)
	return fields, err
}

// isWritten is true of an object that no controller would make again, and that is not on its way out.
func (s *reverting) isWritten(ctx context.Context, o *cluster.Object) bool {
	return o.IsAPIObject() && o.Deletion == nil && o.Controller() == nil && !generated.Routine(o.Resource, o.Owners) && generated.Anew(ctx, s.Index, o) == ""
}

// mayDisplace reports whether a created object can simply be replaced by the one that had its name before.
func (s *reverting) mayDisplace(ctx context.Context, o *cluster.Object, l life) bool {
	return !mustWait(o) && s.whyNotAsCreated(ctx, o, l) == ""
}
