package timeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// deletion is one deletion of an object. It may also be unfinished, or have been cancelled.
type deletion struct {
	key string
	ref registry.Ref
	// end is the revision that removed the key or, if it stayed, the one after its last write with a deletionTimestamp.
	end int64
	// began is the write that set its deletionTimestamp, or else end. Across a gap it may be as early as earliest.
	began, earliest int64
	// supersededAt is the revision at which the key was next created or its deletion was cancelled, or 0.
	supersededAt int64
	cancelled    bool
	// undone is set if this tool's undo made it.
	undone bool
	// deletedAgain is set if the object came back and was deleted once more, and hadReturned on that later deletion.
	deletedAgain, hadReturned bool
	// outlived is set if it is selected, and the deletion of a later object of its name is not.
	outlived bool
	// uninstall is the one that made this deletion directly, or nil.
	uninstall *uninstall
	// requested is when the deletion was asked for, if the object says.
	requested time.Time

	// copy is the object before began. object summarises it, and is nil if there is no copy.
	copy   *past.Copy
	object *cluster.Object
	// cause is the deletion that led to this one, or nil. towardRoot is that cause, or one further up.
	cause, towardRoot *deletion
}

func (d *deletion) setCause(cause *deletion) { d.cause, d.towardRoot = cause, cause }

// root is the deletion that began d's cascade. On the way it moves each towardRoot further up, so that later calls are quick
// even in a long chain.
func (d *deletion) root() *deletion {
	for d.towardRoot != nil {
		d.towardRoot = cmp.Or(d.towardRoot.towardRoot, d.towardRoot)
		d = d.towardRoot
	}
	return d
}

// finder searches one cluster's past for deletions.
type finder struct {
	store  *registry.Store
	record *past.Past
}

func (f finder) newDeletion(c past.Change) *deletion {
	d := &deletion{key: c.Key, end: c.ModRevision, began: c.ModRevision, earliest: c.ModRevision}
	if d.ref, _ = f.store.Layout.Parse(c.Key); !c.Proved && c.Earliest > 0 {
		d.earliest = c.Earliest
	}
	return d
}

// load finds where a deletion began, and the last good copy before that.
func (f finder) load(ctx context.Context, d *deletion) (err error) {
	if d.copy != nil {
		return nil
	}
	d.copy, err = f.record.BeforeDeletion(ctx, d.key, d.end, func(kv etcdstore.KeyValue) bool {
		o := cluster.Read(ctx, f.store, kv)
		if o.Deletion != nil {
			d.began = min(d.began, kv.ModRevision)
			d.requested = o.Deletion.Requested()
			d.earliest = min(d.earliest, d.began)
		}
		return o.Deletion != nil || o.Is(cluster.Unreadable)
	})
	if err != nil || d.copy.Certainty == past.Lost {
		return err
	}
	if o := cluster.Read(ctx, f.store, d.copy.KeyValue); !o.Is(cluster.Unreadable) {
		d.object = o
	}
	return nil
}

// when dates the beginning of a deletion.
func (f finder) when(ctx context.Context, d *deletion) (past.Moment, error) {
	return When(ctx, f.record, past.Change{Event: etcdstore.Event{KeyValue: etcdstore.KeyValue{ModRevision: d.began}}, Earliest: d.earliest})
}

// firstReach is how many revisions back the first search goes. Looking further back may mean opening backups.
const firstReach = 1000

// lastDeletions finds, for each key that has one, the last deletion that began in a range of revisions. The gaps are
// those in which a deletion of the other keys could have gone unrecorded.
func (f finder) lastDeletions(ctx context.Context, keys []string, after, until int64) (map[string]*deletion, []past.Gap, error) {
	last, wanted := map[string]*deletion{}, sets.New(keys...)
	for reach := int64(firstReach); ; reach *= 4 {
		from := max(after, until-reach)
		byKey, gaps, err := f.deletionsOf(ctx, wanted, from)
		if err != nil {
			return nil, nil, err
		}
		for key, all := range byKey {
			for _, d := range slices.Backward(all) {
				if err := f.load(ctx, d); err != nil {
					return nil, nil, err
				}
				if d.earliest <= until && d.began > after {
					last[key] = d
					wanted.Delete(key)
					break
				}
			}
		}
		if from == after || len(wanted) == 0 {
			return last, gaps, nil
		}
	}
}

// deletionsOf lists each key's deletions after a revision, also those that were cancelled or have not finished.
func (f finder) deletionsOf(ctx context.Context, keys sets.Set[string], after int64) (byKey map[string][]*deletion, gaps []past.Gap, err error) {
	byKey, open, sorted := map[string][]*deletion{}, map[string]*deletion{}, sets.List(keys)
	span := etcdstore.Span{From: sorted[0], To: etcdstore.Only(sorted[len(sorted)-1]).To}
	query := past.Query{Span: span, After: after, Until: f.store.Revision(), AcrossGaps: true}
	query.Wants = func(key string, _ bool) bool { return keys.Has(key) }
	gaps, err = f.record.Changes(ctx, query, func(c past.Change) error {
		if !keys.Has(c.Key) {
			return nil
		}
		all, d := byKey[c.Key], open[c.Key]
		delete(open, c.Key)
		if !c.Deleted && cluster.Read(ctx, f.store, c.KeyValue).Deletion == nil {
			if len(all) > 0 && all[len(all)-1].supersededAt == 0 {
				all[len(all)-1].supersededAt, all[len(all)-1].cancelled = c.ModRevision, d != nil
			}
			return nil
		}
		if d == nil {
			d = f.newDeletion(c)
			byKey[c.Key] = append(all, d)
		}
		d.end = c.ModRevision
		if !c.Deleted {
			d.end++
			open[c.Key] = d
		}
		return nil
	})
	return byKey, gaps, err
}

// deletionsAfter lists, oldest first, the finished deletions of the API objects for which keep is true. It does not load their copies.
// On the way it tells seen of each change.
func (f finder) deletionsAfter(ctx context.Context, after int64, keep func(registry.Ref) bool, seen *uninstalls) (all []*deletion, gaps []past.Gap, err error) {
	last := map[string]*deletion{}
	query := past.Query{After: after, Until: f.store.Revision(), AcrossGaps: true}
	query.Wants = func(key string, turn bool) bool {
		if !turn {
			return strings.Contains(key, recordPrefix)
		}
		ref, _ := f.store.Layout.Parse(key)
		return !alwaysRoutine(ref) && keep(ref)
	}
	gaps, err = f.record.Changes(ctx, query, func(c past.Change) error {
		if strings.Contains(c.Key, recordPrefix) {
			ref, _ := f.store.Layout.Parse(c.Key)
			seen.note(ctx, f.store, ref, c)
		}
		if d := last[c.Key]; d != nil && !c.Deleted {
			d.supersededAt = c.ModRevision
			delete(last, c.Key)
		}
		if c.Deleted {
			if d := f.newDeletion(c); d.ref.Name != "" && !alwaysRoutine(d.ref) && keep(d.ref) {
				all = append(all, d)
				last[c.Key] = d
			}
		}
		return nil
	})
	return all, gaps, err
}

// clockSlack allows for timestamps in whole seconds, and for control-plane clocks that differ a little.
const clockSlack = 2 * time.Second

// beganBefore reports whether a deletion is known to have begun before a revision.
func (f finder) beganBefore(ctx context.Context, d *deletion, revision int64) (bool, error) {
	if d.began < revision || d.requested.IsZero() || !d.copy.Dying {
		return d.began < revision, nil
	}
	// The write that set its deletionTimestamp may be older than the record, and only the timestamp can tell.
	then, err := f.record.TimeOf(ctx, revision)
	return d.requested.Add(clockSlack).Before(then.Earliest), err
}

// purgeLasts is how long the purge of a namespace is taken to go on after its deletion was cancelled.
const purgeLasts = 5 * time.Minute

// stillUnderWay reports whether the deletion of a Namespace, CRD or owner was still under way when the other deletion began.
func (f finder) stillUnderWay(ctx context.Context, container, inside *deletion) (bool, error) {
	if container.supersededAt == 0 || inside.began < container.supersededAt {
		return true, nil
	}
	if !container.cancelled {
		return false, nil
	}
	return f.within(ctx, container.supersededAt, inside.began, purgeLasts)
}

// within is false only if the later revision is known to have come more than limit after the earlier.
func (f finder) within(ctx context.Context, earlier, later int64, limit time.Duration) (bool, error) {
	a, errA := f.record.TimeOf(ctx, earlier)
	b, errB := f.record.TimeOf(ctx, later)
	return a.Latest.IsZero() || b.Earliest.Sub(a.Latest) <= limit, errors.Join(errA, errB)
}
