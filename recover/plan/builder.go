package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// builder holds a plan while it is made, with the helpers that every kind of request uses.
type builder struct {
	*cluster.Index
	Options
	progress Progress
	// writing is set if this run has changed anything. Working that out takes a pass over progress, so it is done once.
	writing bool
	plan    *Plan
	// objected holds the keys to which each guard has objected, and raised each of its reasons.
	objected map[Acceptance]bool
	raised   map[Objection]bool
	said     map[string]bool
	// predatesOperation is set only for an undo. It reports whether the cluster had a problem before the operation that is undone.
	predatesOperation func(Problem) bool
	allowed           map[Sweep]bool
	// retained lists the volumes that this plan sets to Retain.
	retained map[string]bool
	// retainsAll is set only if the operator gave --retain-volumes. RetainVolumes differs in that a restore turns it on by itself.
	retainsAll bool
	// fenced is Fenced as a set.
	fenced sets.Set[string]
	// model is made on first use.
	model func() *forecast.Model
}

func newBuilder(index *cluster.Index, options Options, progress Progress) *builder {
	return &builder{
		Index: index, Options: options, progress: progress, writing: progress.writing(), plan: &Plan{Targets: progress.Targets},
		objected: map[Acceptance]bool{}, raised: map[Objection]bool{}, said: map[string]bool{}, allowed: map[Sweep]bool{}, retained: map[string]bool{},
		retainsAll: options.RetainVolumes, fenced: sets.New(options.Fenced...), model: sync.OnceValue(func() *forecast.Model { return forecast.New(index) }),
	}
}

func (b *builder) stage(changes ...Change) { b.plan.Stages = append(b.plan.Stages, changes) }

const isThereAlready = "it is there already"

func (b *builder) skip(key, why string) { b.plan.Skipped = append(b.plan.Skipped, Skip{key, why}) }

// say adds a consequence to the plan, unless the same sentence is there already.
func (b *builder) say(format string, args ...any) {
	b.plan.Consequences = b.appendOnce(b.plan.Consequences, fmt.Sprintf(format, args...))
}

// The kinds of effect that come from the plan itself, and not from the forecast.
const (
	effectRetained forecast.Kind = "retained"
	effectTooLarge forecast.Kind = "too-large"
)

// addIrreversible records an effect that an undo cannot reverse. If a later plan has one that was not shown, the operation stops.
func (b *builder) addIrreversible(kind forecast.Kind, key, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	b.plan.Effects = append(b.plan.Effects, forecast.Effect{Kind: kind, Key: key, Irreversible: true, Text: text})
	b.plan.Irreversible = b.appendOnce(b.plan.Irreversible, text)
}

// skipsRejected leaves out a key that etcd has refused to change, so that the rest can go ahead.
func (b *builder) skipsRejected(key string) bool {
	reason := b.progress.Rejected[key]
	if reason != nil {
		b.skip(key, reason.Error())
	}
	return reason != nil
}

func (b *builder) appendOnce(lines []string, line string) []string {
	if b.said[line] {
		return lines
	}
	b.said[line] = true
	return append(lines, line)
}

// resolve turns the targets into keys with a catalog. If an earlier plan has done so, it keeps those keys, because the targets'
// CRD may be gone by now.
func (b *builder) resolve(targets []registry.Target, catalog *registry.Catalog) error {
	if !b.progress.Fixed {
		seen := map[string]bool{}
		for _, target := range targets {
			key, err := target.Resolve(b.Store.Layout, catalog)
			if err != nil {
				return err
			}
			if !seen[key] {
				b.plan.Targets, seen[key] = append(b.plan.Targets, key), true
			}
		}
	}
	if len(b.plan.Targets) == 0 {
		return fmt.Errorf("%w: no target was given", registry.ErrBadTarget)
	}
	key := b.plan.Targets[0]
	b.plan.Name = key[strings.LastIndex(key, "/")+1:]
	if len(b.plan.Targets) > 1 {
		b.plan.Name = fmt.Sprintf("%s and %d more", b.plan.Name, len(b.plan.Targets)-1)
	}
	return nil
}

// lookUp also finds keys outside the cluster's prefixes, which the index does not hold.
func (b *builder) lookUp(ctx context.Context, key string) (*cluster.Object, error) {
	if _, isObject := b.Store.Layout.Parse(key); isObject {
		return b.Get(key), nil
	}
	kv, err := b.Store.Get(ctx, key)
	if kv == nil {
		return nil, err
	}
	return cluster.Read(ctx, b.Store, *kv), nil
}

func notFound(index *cluster.Index, key string) error {
	ref, isObject := index.Store.Layout.Parse(key)
	if !isObject {
		return fmt.Errorf("the key %s was %w; a target is one exact key, never a prefix", key, ErrNotFound)
	}
	for _, o := range index.All(ref.Resource) {
		if o.Name == ref.Name {
			return fmt.Errorf("%s was %w; there is one in the namespace %s", index.Name(key), ErrNotFound, o.Namespace)
		}
	}
	return fmt.Errorf("%s was %w: there is no key %s", index.Name(key), ErrNotFound, key)
}

// notFoundInSource is the error for a target that the source of a restore lacks.
func notFoundInSource(source *cluster.Index, ref registry.Ref) error {
	return fmt.Errorf("at revision %d, %w", source.Store.Revision(), notFound(source, source.Key(ref)))
}

// replaced reports whether the object at a planned key is a later one, which came after the operation began.
func (b *builder) replaced(o *cluster.Object) bool {
	planned, ok := b.progress.Planned[o.Key]
	if !ok {
		// A missing namespace or CRD was the target, and this is a new one.
		return b.progress.Started() && slices.Contains(b.progress.Targets, o.Key)
	}
	return b.progress.Started() && (planned.UID != Identity(o) || (planned.Action == backup.Delete && b.progress.Applied[o.Key] == ThisRun))
}

// stored reads a key that must exist.
func stored(ctx context.Context, store *registry.Store, key string) (etcdstore.KeyValue, error) {
	kv, err := store.Get(ctx, key)
	if err != nil {
		return etcdstore.KeyValue{}, err
	}
	if kv == nil {
		return etcdstore.KeyValue{}, fmt.Errorf("%s was %w at revision %d", key, ErrNotFound, store.Revision())
	}
	return *kv, nil
}

func readValue(ctx context.Context, store *registry.Store, key string) (registry.Value, error) {
	kv, err := stored(ctx, store, key)
	if err != nil {
		return registry.Value{}, err
	}
	return valueOf(ctx, store, kv)
}

func valueOf(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) (registry.Value, error) {
	value, err := store.Read(ctx, kv)
	if err != nil {
		return registry.Value{}, fmt.Errorf("%s cannot be read: %w", kv.Key, err)
	}
	return value, nil
}

// isContainer is true of a Namespace and a CRD, whose deletion purges their content.
func isContainer(o *cluster.Object) bool {
	return o.Resource == registry.Namespaces || o.Resource == registry.Definitions
}

// ownerless reports whether the garbage collector is due to delete an object.
func (b *builder) ownerless(o *cluster.Object) bool { return b.model().Collects(o) }

func (b *builder) kubectl(verb, key string, flags ...string) string {
	return shell.Kubectl(b.Tool, slices.Concat([]string{verb}, b.Words(key), flags)...)
}

// toolCommand is a command of this tool for the operator to paste.
func (b *builder) toolCommand(words ...string) string {
	return cmp.Or(b.Tool, "etcdrescue") + " " + shell.Join(words...)
}
