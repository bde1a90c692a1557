package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/internal/finalizer"
)

// maxVersionsBack bounds the search for the write that began a deletion.
const maxVersionsBack = 200

// reportPurge lists what the deletion of a namespace, a CRD or an owner has already taken, and how to get it back.
func (b *builder) reportPurge(ctx context.Context, o *cluster.Object) error {
	if !isContainer(o) {
		if o.HasFinalizer(finalizer.Foreground) {
			b.say("Dependents of %s that have already gone do not return, though its controller may make them again.", b.Name(o.Key))
		}
		return nil
	}
	before, exact, err := b.beforeDeletion(ctx, o)
	if err != nil {
		return err
	}
	lost := len(b.plan.Lost)
	for _, prefix := range b.Store.Layout.Prefixes() {
		err := before.Keys(ctx, etcdstore.Prefix(prefix+"/"), func(key string) error {
			ref, _ := b.Store.Layout.Parse(key)
			inside := ref.Namespace == o.Name
			if o.Resource == registry.Definitions {
				inside = string(ref.Resource) == o.Name
			}
			if now := b.Get(key); inside && ref.Resource != registry.Events && (now == nil || now.CreateRevision > before.Revision()) {
				b.plan.Lost = append(b.plan.Lost, key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	restore := func(source ...string) string {
		return b.toolCommand(slices.Concat([]string{"restore"}, b.Words(o.Key), source, []string{"--accept", "conflict", "--reason", "purged by mistake"})...)
	}
	switch {
	case !exact:
		b.say("etcd's history no longer reaches back to when the deletion of %s began, so only an older snapshot can tell all that was purged.", b.Name(o.Key))
		b.plan.Recovery = append(b.plan.Recovery, restore("--from", "SNAPSHOT"))
	case len(b.plan.Lost) > lost:
		b.say("The purge of %s has begun, and runs to its end. Restore soon: the API server compacts revision %d away within minutes. After that, add --from and this operation's snapshot.",
			b.Name(o.Key), before.Revision())
		b.plan.Recovery = append(b.plan.Recovery, restore("--revision", strconv.FormatInt(before.Revision(), 10)))
	}
	return nil
}

// beforeDeletion gives a view of the cluster just before an object's deletion began. If etcd's history does not reach that far,
// exact is false, and the view is the oldest that was found.
func (b *builder) beforeDeletion(ctx context.Context, o *cluster.Object) (view etcdstore.View, exact bool, err error) {
	view = b.Store.View
	version, deleting := o, o.Deletion != nil
	for range maxVersionsBack {
		if version.ModRevision <= version.CreateRevision {
			break
		}
		earlier, err := b.Store.Source.View(ctx, version.ModRevision-1)
		var kv *etcdstore.KeyValue
		if err == nil {
			kv, err = earlier.Get(ctx, o.Key)
		}
		if errors.Is(err, etcdstore.ErrCompacted) || (err == nil && kv == nil) {
			break
		} else if err != nil {
			return nil, false, fmt.Errorf("reading the history of %s: %w", o.Key, err)
		}
		view, version = earlier, cluster.Read(ctx, b.Store, *kv)
		if deleting && version.Deletion == nil {
			return view, true, nil
		}
		deleting = version.Deletion != nil
	}
	return view, false, nil
}

// sayIfPurged warns of a source in which a namespace or CRD was already losing its content.
func (s *restoring) sayIfPurged(ctx context.Context, old *cluster.Object) error {
	if s.progress.Fixed || old.Deletion == nil || !isContainer(old) {
		return nil
	}
	before, exact, err := newBuilder(s.From, s.Options, Progress{}).beforeDeletion(ctx, old)
	advice := "An older snapshot may have more."
	if exact {
		advice = fmt.Sprintf("--revision %d is from just before that.", before.Revision())
	}
	s.say("The deletion of %s had already begun in the source, so part of its content may be missing. %s", s.Name(s.keyOf(old)), advice)
	return err
}
