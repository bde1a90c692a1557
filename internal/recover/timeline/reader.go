package timeline

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// reader turns changes, oldest first, into a timeline.
type reader struct {
	Options
	finder
	timeline Timeline
	objects  map[string]*state
	cascades *linker
	// beginnings holds the entry at which each deletion in cascades began, and creations the one at which each object was made.
	beginnings map[*deletion]*Entry
	creations  map[types.UID]*Entry
	// keptEndpoints holds, by Service, whether a controller keeps its Endpoints. It outlasts the Service, as those go after it.
	keptEndpoints map[registry.Ref]bool
	// uninstalled holds the entry at which each of uninstalls began.
	uninstalls  *uninstalls
	uninstalled map[*uninstall]*Entry
}

func newReader(f finder, options Options) *reader {
	return &reader{
		Options:       options,
		finder:        f,
		timeline:      Timeline{Entries: []*Entry{}, Catalog: registry.NewCatalog(f.store.Layout)},
		objects:       map[string]*state{},
		cascades:      newLinker(f),
		beginnings:    map[*deletion]*Entry{},
		creations:     map[types.UID]*Entry{},
		keptEndpoints: map[registry.Ref]bool{},
		uninstalls:    newUninstalls(),
		uninstalled:   map[*uninstall]*Entry{},
	}
}

// verdict is what a change did to its object.
type verdict struct {
	action  Action
	kind    requestKind
	routine bool
	// before and now are nil for a change whose value was not read.
	before, now *state
	// cause is the entry that the change follows from directly, or nil.
	cause *Entry
	// begins is the deletion that the change begins, or nil.
	begins *deletion
	// uninstall is the one that the change begins, or nil.
	uninstall *uninstall
}

func (r *reader) judge(ctx context.Context, ref registry.Ref, c past.Change) (v verdict, err error) {
	// Most writes are heartbeats, whose values are not worth reading.
	if isObject := ref.Resource != ""; !isObject || alwaysRoutine(ref) {
		v.action, v.kind = classify(c, &state{}, &state{})
		v.routine = isObject || isBookkeeping(c.Key)
		return v, nil
	}
	if v.before, err = r.stateBefore(ctx, c); err != nil {
		return v, err
	}
	v.now = r.stateAfter(ctx, c, v.before)
	v.action, v.kind = classify(c, v.before, v.now)
	if err := r.findCause(ctx, ref, c, &v); err != nil {
		return v, err
	}
	r.findUninstall(ctx, ref, c, &v)
	if ref.Resource == registry.Services && v.now.known {
		r.noteService(ctx, ref, v.now.stored)
	}
	switch {
	case v.kind == updatesStatus, v.action == Created && generated.InEveryNamespace(ref):
		v.routine = true
	case v.cause != nil:
		v.routine = v.action == Changed
	case v.now.expendable:
		v.routine = true
	case ref.Resource == registry.Endpoints:
		v.routine, err = r.areRoutineEndpoints(ctx, ref, c.ModRevision)
	default:
		v.routine = generated.Routine(ref.Resource, v.now.meta.Owners)
	}
	return v, err
}

func (r *reader) visit(ctx context.Context, c past.Change) error {
	ref, _ := r.store.Layout.Parse(c.Key)
	if r.Namespace != "" && ref.Namespace != "" && ref.Namespace != r.Namespace {
		return nil
	}
	v, err := r.judge(ctx, ref, c)
	if err != nil {
		return err
	}
	e := &Entry{Revision: c.ModRevision, Action: v.action, Key: c.Key, Ref: ref, Inferred: !c.Proved}
	if v.uninstall != nil {
		e.Release = v.uninstall.name
	}
	e.named = slices.Contains(r.Keys, c.Key)
	if v.routine && !r.All {
		if r.wants(e) || (v.cause != nil && v.cause.named) {
			r.timeline.Hidden++
		}
		r.remember(ref, c, v, nil)
		return nil
	}
	mayCause := v.now != nil && v.action != Changed && (!v.routine || r.wants(e))
	if !mayCause && !r.wants(e) && v.cause == nil {
		r.remember(ref, c, v, nil)
		return nil
	}
	if err := r.date(ctx, c, e); err != nil {
		return err
	}
	e.follow(v.cause)
	shown := r.wants(e)
	if shown || e.Cause == nil {
		e.By = r.author(ctx, c, e, v).String()
	}
	r.remember(ref, c, v, e)
	if shown {
		r.timeline.Entries = append(r.timeline.Entries, e)
	}
	return nil
}

func (r *reader) date(ctx context.Context, c past.Change, e *Entry) (err error) {
	if e.Moment, err = When(ctx, r.record, c); err != nil {
		return err
	}
	if own, ok := r.Authors.Own.Find(c.Key, c.ModRevision, e.Moment); ok {
		e.Moment = own.Narrow(e.Moment)
	}
	e.Time, e.Precision = Stamp(e.Moment)
	return nil
}

// followsWithin is how soon controllers are taken to react.
const followsWithin = time.Minute

// follow puts an entry in the cascade of its direct cause, which may be nil.
func (e *Entry) follow(cause *Entry) {
	if cause == nil {
		return
	}
	root := cmp.Or(cause.Cause, cause)
	// An object that is created long after its owner is a replacement, and does not follow from the owner's creation.
	if e.Action == Created && e.Time.Sub(root.Time) >= followsWithin {
		return
	}
	e.Cause = root
	e.CausedBy = root.Key
	e.named = e.named || cause.named
}

func (r *reader) wants(e *Entry) bool {
	switch {
	case r.Deleted && !e.Action.Removes():
		return false
	case e.named:
		return true
	case !inNamespace(e.Ref, r.Namespace):
		return false
	}
	unlimited := len(r.Keys) == 0 && len(r.Resources) == 0
	return unlimited || slices.Contains(r.Resources, e.Ref.Resource)
}

// inNamespace is true of a namespace's content and of the Namespace itself. An empty namespace matches everything.
func inNamespace(ref registry.Ref, namespace string) bool {
	return namespace == "" || ref.Namespace == namespace || ref == registry.Ref{Resource: registry.Namespaces, Name: namespace}
}

func (r *reader) author(ctx context.Context, c past.Change, e *Entry, v verdict) Author {
	// A timeline does not go back to an object's earlier life, so only the clock tells a creation from a restore.
	w := Write{Change: c, Ref: e.Ref, Moment: e.Moment, MayBeRestored: c.Created && e.Moment.Earliest.IsZero()}
	if !e.Action.Removes() && e.Ref.Name != "" {
		w.Before = r.valueOf(ctx, v.before)
		w.After, _ = r.store.Read(ctx, c.KeyValue) // with no value, the manager is simply not known
	}
	return r.Authors.of(w, v.kind)
}
