package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	// after and until bound the revisions that may lie in the window.
	after, until int64
	// attributed holds, by key, the entries that have an author.
	attributed map[string][]*Entry
	// namedKeys and excludedKeys are those of the options, as sets.
	namedKeys, excludedKeys sets.Set[string]
	// takesBack is set if the selection is to be reversed. A cascade then counts to its end, and what -n leaves out is kept, to be named.
	takesBack bool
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
		attributed:    map[string][]*Entry{},
		namedKeys:     sets.New(options.Keys...),
		excludedKeys:  sets.New(options.Exclude...),
	}
}

// alignmentMargin is how much is read on either side of a window, so that the requests at its edges find their own writes.
const alignmentMargin = 10 * time.Second

// read visits the window's changes up to the revision newest, and names their authors. It gives the window's gaps.
func (r *reader) read(ctx context.Context, newest int64) (gaps []past.Gap, err error) {
	if r.after, r.until, err = r.Revisions(ctx, r.record, newest); err != nil {
		return nil, err
	}
	query := past.Query{After: r.after, Until: r.until, AcrossGaps: true}
	if r.Authors.Requests != nil {
		if query.After, query.Until, err = r.widened(alignmentMargin).Revisions(ctx, r.record, math.MaxInt64); err != nil {
			return nil, err
		}
	}
	if r.takesBack {
		query.Until = r.store.Revision()
	}
	gaps, err = r.record.Changes(ctx, query, func(c past.Change) error { return r.visit(ctx, c) })
	r.nameAuthors()
	return slices.DeleteFunc(gaps, func(gap past.Gap) bool { return gap.Until <= r.after || gap.After >= max(r.until, 2) }), err
}

func (r *reader) nameAuthors() {
	seen := sets.New[string]()
	for _, entries := range r.attributed {
		writes := make([]*attribution, len(entries))
		for i, e := range entries {
			writes[i] = e.write
		}
		r.Authors.Requests.align(writes)
		for _, e := range entries {
			e.By = e.write.String()
			e.setMoment(e.write.Moment)
			if e.Cause == nil && r.inWindow(e) {
				seen.Insert(e.write.names()...)
			}
		}
	}
	r.timeline.Authors = sets.List(seen)
}

func (e *Entry) setMoment(m past.Moment) {
	e.Moment = m
	e.Time, e.Precision = Stamp(m)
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
	e.named = r.namedKeys.Has(c.Key)
	if v.routine && !r.All {
		if r.mayHold(e) && (r.wants(e) || (v.cause != nil && v.cause.named)) {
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
	moment, err := When(ctx, r.record, c)
	if err != nil {
		return err
	}
	e.setMoment(moment)
	_, isOwn := r.Authors.Own.Find(c.Key, c.ModRevision, moment)
	e.follow(v.cause, isOwn)
	if c.Deleted && e.CausedBy == e.Key && r.mayHold(e) {
		e.Cause.finished = true
	}
	shown := r.wants(e)
	// What turns out to follow from nothing is only a controller's ordinary work.
	if shown && !r.All && v.cause != nil && e.Cause == nil && generated.Routine(ref.Resource, v.now.meta.Owners) {
		r.timeline.Hidden++
		r.remember(ref, c, v, nil)
		return nil
	}
	if shown || e.Cause == nil {
		r.describe(ctx, c, e, v)
	}
	r.remember(ref, c, v, e)
	if shown {
		r.timeline.Entries = append(r.timeline.Entries, e)
	}
	return nil
}

// followsWithin is how soon controllers are taken to react.
const followsWithin = time.Minute

// follow puts an entry in the cascade of its direct cause, which may be nil.
func (e *Entry) follow(cause *Entry, isOwn bool) {
	if cause == nil {
		return
	}
	root := cmp.Or(cause.Cause, cause)
	// An object that is created long after its owner is a replacement, and does not follow from the owner's creation.
	if e.Action == Created && e.Time.Sub(root.Time) >= followsWithin {
		return
	}
	// What an operator makes for an object that this tool brought back is not this tool's work.
	if e.Action == Created && root.write.Own != nil && !isOwn {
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
	case !inNamespace(e.Ref, r.Namespace) && (!r.takesBack || e.Ref.Resource == registry.Namespaces):
		return false
	}
	unlimited := len(r.Keys) == 0 && len(r.Resources) == 0
	return unlimited || slices.Contains(r.Resources, e.Ref.Resource)
}

// inNamespace is true of a namespace's content and of the Namespace itself. An empty namespace matches everything.
func inNamespace(ref registry.Ref, namespace string) bool {
	return namespace == "" || ref.Namespace == namespace || ref == registry.Ref{Resource: registry.Namespaces, Name: namespace}
}

// describe adds to an entry what its values tell: of its author, and of whether the selectors match.
func (r *reader) describe(ctx context.Context, c past.Change, e *Entry, v verdict) {
	// A timeline does not go back to an object's earlier life, so only the clock tells a creation from a restore.
	w := Write{Change: c, Ref: e.Ref, Moment: e.Moment, MayBeRestored: c.Created && e.Moment.Earliest.IsZero()}
	if e.Ref.Name != "" {
		w.Before = r.valueOf(ctx, v.before)
	}
	if e.Ref.Name != "" && !c.Deleted {
		w.After, _ = r.store.Read(ctx, c.KeyValue) // with no value, the manager is simply not known
	}
	e.write = r.Authors.attribute(w, v.kind)
	r.attributed[c.Key] = append(r.attributed[c.Key], e)
	e.stored = c.KeyValue
	if v.now != nil && v.now.known {
		e.stored = v.now.stored
		e.meta = v.now.meta
	}
	e.content = r.fitOfContent(ctx, e.stored)
	if e.content != fits && v.before != nil && v.before.known {
		e.content = max(e.content, r.fitOfContent(ctx, v.before.stored))
	}
}
