package timeline

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// state is what a reader remembers of an object, to tell what the next write did to it.
type state struct {
	// known is false for an object whose value was never read.
	known  bool
	digest uint64
	meta   registry.Meta
	claim  types.UID
	// expendable marks a finished Job, and an APIService that the API server manages itself.
	expendable bool
	// removal is the entry at which its deletion began.
	removal *Entry
}

type reader struct {
	Options
	store    *registry.Store
	record   *past.Past
	timeline Timeline
	objects  map[string]*state
	// removing holds the cause behind each Namespace and CRD whose content is being purged.
	removing map[registry.Ref]*Entry
	// byUID holds the cause behind the last creation or deletion of each object.
	byUID map[types.UID]*Entry
}

// verdict is what a change did to its object.
type verdict struct {
	action  Action
	kind    requestKind
	routine bool
	// now and cause are nil for a change whose value was not read.
	now   *state
	cause *Entry
}

func (r *reader) judge(ctx context.Context, ref registry.Ref, c past.Change) (v verdict, err error) {
	// Most writes are heartbeats, whose values are not worth reading.
	if isObject := ref.Resource != ""; !isObject || alwaysRoutine(ref) {
		v.action, v.kind = classify(c, &state{}, &state{})
		v.routine = isObject || isBookkeeping(c.Key)
		return v, nil
	}
	before, err := r.stateBefore(ctx, c)
	if err != nil {
		return v, err
	}
	v.now = r.stateAfter(ctx, c, before)
	v.action, v.kind = classify(c, before, v.now)
	v.cause = r.causeOf(ref, v.action, v.now)
	switch {
	case v.kind == updatesStatus, v.action == Created && inEveryNamespace(ref):
		v.routine = true
	case v.cause != nil:
		v.routine = v.action == Changed
	default:
		v.routine = retiredRoutinely(ref, v.now.meta, v.now.expendable)
	}
	return v, nil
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
	wanted := r.wants(ref, v.action)
	shown := wanted && (r.All || !v.routine)
	if wanted && !shown {
		r.timeline.Hidden++
	}
	mayCause := v.now != nil && v.action != Changed && (!v.routine || shown)
	if !shown && !mayCause {
		r.remember(ref, c, v.now, v.action, nil)
		return nil
	}
	e := &Entry{Revision: c.ModRevision, Action: v.action, Key: c.Key, Ref: ref, Inferred: !c.Proved}
	if e.Moment, err = When(ctx, r.record, c); err != nil {
		return err
	}
	if own, ok := r.Authors.Own.Find(c.Key, c.ModRevision, e.Moment); ok {
		e.Moment = own.Narrow(e.Moment)
	}
	e.Time, e.Precision = Stamp(e.Moment)
	// An object that is created long after its owner is a replacement, and does not follow from the owner's creation.
	if v.cause != nil && (v.action != Created || e.Time.Sub(v.cause.Time) < followsWithin) {
		e.Cause, e.CausedBy = v.cause, v.cause.Key
	}
	if shown || e.Cause == nil {
		e.By = r.author(ctx, c, e, v.kind)
	}
	if r.remember(ref, c, v.now, v.action, e); shown {
		r.timeline.Entries = append(r.timeline.Entries, e)
	}
	return nil
}

// followsWithin is how soon controllers are taken to react.
const followsWithin = time.Minute

func (r *reader) wants(ref registry.Ref, action Action) bool {
	return (!r.Deleted || action.Removes()) && inNamespace(ref, r.Namespace) && (len(r.Resources) == 0 || slices.Contains(r.Resources, ref.Resource))
}

// inNamespace is true of a namespace's content and of the Namespace itself. An empty namespace matches everything.
func inNamespace(ref registry.Ref, namespace string) bool {
	return namespace == "" || ref.Namespace == namespace || ref == registry.Ref{Resource: registry.Namespaces, Name: namespace}
}

func (r *reader) author(ctx context.Context, c past.Change, e *Entry, kind requestKind) string {
	if by := r.Authors.of(e.Key, e.Ref, e.Revision, kind, e.Moment); by != "" || e.Action.Removes() || e.Ref.Name == "" {
		return by
	}
	value, err := r.store.Read(ctx, c.KeyValue)
	if err != nil {
		return ""
	}
	return managerAt(value, e.Moment)
}

func (r *reader) stateBefore(ctx context.Context, c past.Change) (*state, error) {
	if c.Created {
		return &state{}, nil
	}
	if known := r.objects[c.Key]; known != nil {
		return known, nil
	}
	earlier, err := r.record.Copy(ctx, c.Key, c.ModRevision-1)
	if err != nil || earlier == nil || earlier.Certainty == past.Lost {
		return &state{}, err
	}
	return r.read(ctx, earlier.KeyValue), nil
}

func (r *reader) stateAfter(ctx context.Context, c past.Change, before *state) *state {
	if c.Deleted {
		return before
	}
	now := r.read(ctx, c.KeyValue)
	if !now.meta.Deleted.IsZero() {
		now.removal = before.removal
	}
	return now
}

func (r *reader) read(ctx context.Context, kv etcdstore.KeyValue) *state {
	value, err := r.store.Read(ctx, kv)
	if err != nil {
		return &state{}
	}
	if ref, isObject := r.store.Layout.Parse(kv.Key); isObject {
		r.timeline.Catalog.AddSeen(ref, value.APIVersion, value.Kind)
	}
	meta, err := value.Meta()
	return &state{known: err == nil, digest: value.DigestWithoutStatus(), meta: meta, claim: claimOf(value), expendable: finishedJob(value) || automanaged(value)}
}
