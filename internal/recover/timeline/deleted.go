package timeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// Search says which deletions to take back.
type Search struct {
	Window
	// Keys name the objects to find, each with what its deletion took along. With no Keys, the search finds all that was deleted in the window.
	Keys []string
	// Release names a Helm release in Namespace, whose uninstall is to be found. Such a search has no Keys.
	Release string
	// Revision, unless it is 0, asks for the Keys or the Release as they were then, whether they were deleted or overwritten since.
	Revision int64
	// Original asks for the deletion of each key that is the accident, which may not be its last: see [AmbiguousError].
	Original bool
	// Own tells which deletions were this tool's own undo, and which objects have stood in its way.
	Own OwnWrites
	// Namespace narrows a search that has no Keys.
	Namespace string
	// Replace also finds, in a search that has no Keys, the objects whose name a later one has taken.
	Replace bool
	// Filter and Matches are as in [Options]. Requests, which may be nil, is read from the filter's audit logs.
	Filter   Filter
	Matches  func(context.Context, etcdstore.KeyValue) (bool, error)
	Requests *Requests
	// Reverts also asks for [Found.Changes]. Revision is then where the window ends.
	Reverts bool
}

// followsTimeline reports whether the timeline must say which deletions are meant, as their keys and times do not.
func (s Search) followsTimeline() bool { return s.Reverts || s.Filter.Narrows() }

// Copy is an object as it was just before its deletion began.
type Copy struct {
	past.Copy
	// Root is the key of the object whose deletion took this one along, or its own.
	Root string
	// Seen is about when it was last known to be the object's state. It is zero if the clock cannot tell.
	Seen time.Time
}

// Found is the result of a [Search]. Its lists are in key order.
type Found struct {
	// Copies are what was searched for. Needed are the missing Namespaces and CRDs of those objects, which were deleted at another time.
	Copies, Needed []Copy
	// Lost are the keys known to be deleted, of which no copy was found.
	Lost []string
	// Retired gives, by key, why something that was deleted stays gone.
	Retired map[string]string
	// Related are those of the retired that may have gone in the same accident.
	Related []Related
	// Terminating are the keys that a release's uninstall marked for deletion. They may have gone since.
	Terminating []string
	// Borderline are the keys of the roots among Copies whose deletion may have begun just outside the window, as the clock is not exact.
	Borderline []string
	// Began is when the first of the deletions began, and Revision is the last revision before that.
	Began    past.Moment
	Revision int64
	// ByTimestamp is set if no state from before the first deletion is on record. Began then comes from a deletionTimestamp,
	// and Revision may be too late.
	ByTimestamp bool
	Gaps        []Gap
	// Left gives, by key, why a change that the timeline lists is not taken back.
	Left map[string]string
	// Anonymous is set if deletions were left, as only an audit log could say who made them.
	Anonymous bool
	// Changes is nil unless the search reverts.
	Changes *Changes
}

// NotDeletedError means that the record holds no deletion of a key.
type NotDeletedError struct {
	Key    string
	Exists bool
	// Gaps are the stretches in which a deletion could have gone unrecorded.
	Gaps []Gap
}

func (e *NotDeletedError) Error() string {
	if e.Exists {
		return e.Key + " exists, and no deletion of it is on record"
	}
	return "no deletion of " + e.Key + " is on record"
}

// FindDeleted searches the record up to the store's revision. It gives a [*NotDeletedError] for a key that it knows no deletion of.
func FindDeleted(ctx context.Context, store *registry.Store, record *past.Past, search Search) (*Found, error) {
	f := finder{store, record}
	after, until, err := search.Revisions(ctx, record, store.Revision())
	if err != nil {
		return nil, err
	}
	c := &collection{
		finder: f, Search: search, found: &Found{Retired: map[string]string{}, Left: map[string]string{}},
		chosen: map[string]*deletion{}, aside: map[string]*deletion{}, gone: map[*deletion]bool{},
	}
	switch {
	case search.followsTimeline():
		err = c.addSelected(ctx, after, until)
	case search.Release != "":
		err = c.addRelease(ctx, after, until)
	case len(search.Keys) == 0:
		err = c.addWindow(ctx, after, until)
	case search.Revision > 0:
		err = c.addAsOf(ctx)
	default:
		err = c.addNamed(ctx, after, until)
	}
	if err == nil {
		c.dropExcluded()
		err = c.finish(ctx)
	}
	return c.found, err
}

// collection is a search in progress. chosen holds, by key, the deletions that are to be taken back.
type collection struct {
	finder
	Search
	chosen map[string]*deletion
	// aside holds, by key, the deletions for [Found.Related].
	aside map[string]*deletion
	// uninstalls are those among the changes that were last loaded.
	uninstalls *uninstalls
	// gone remembers the answers of staysGone, which every link of a chain asks of all above it.
	gone  map[*deletion]bool
	gaps  []past.Gap
	found *Found
	// picks is nil unless the search follows the timeline.
	picks *picks
}

// loadLinked gives the deletions after a revision with all that ties them together. It leaves out those that an undo made.
func (c *collection) loadLinked(ctx context.Context, after int64, keep func(registry.Ref) bool) ([]*deletion, error) {
	all, err := c.loadAfter(ctx, after, keep)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(d *deletion) bool { return d.undone })
	if err := c.linkCauses(ctx, all); err != nil {
		return nil, err
	}
	markReturns(all)
	c.linkUninstalls(ctx, all)
	return all, nil
}

func (c *collection) loadAfter(ctx context.Context, after int64, keep func(registry.Ref) bool) (all []*deletion, err error) {
	c.uninstalls = newUninstalls()
	if all, c.gaps, err = c.deletionsAfter(ctx, after, keep, c.uninstalls); err != nil {
		return nil, err
	}
	for _, d := range all {
		if err := c.load(ctx, d); err != nil {
			return nil, fmt.Errorf("looking for a copy of %s: %w", d.key, err)
		}
		if err := c.markUndone(ctx, d); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// offer chooses a deletion unless its object is retired. It must be called oldest first. Of two deletions of one key it keeps the later,
// unless one cascade made both: the second object was then only a controller's attempt to replace the first.
func (c *collection) offer(ctx context.Context, d *deletion) {
	if why := c.whyRetired(ctx, d); why != "" && mayBeMissed(d.object) {
		c.setAside(d, why)
	} else if why != "" {
		c.found.Retired[d.key] = why
	} else if earlier := c.chosen[d.key]; earlier == nil || earlier.root() != d.root() {
		c.chosen[d.key] = d
	}
}

func (c *collection) finish(ctx context.Context) (err error) {
	found, needed := c.found, map[registry.Ref]bool{}
	for _, key := range slices.Sorted(maps.Keys(c.chosen)) {
		d := c.chosen[key]
		delete(found.Retired, key)
		if d.object == nil {
			// What exists again is not lost, as far as anyone can tell.
			if now, err := c.store.Get(ctx, key); err != nil {
				return err
			} else if now == nil {
				found.Lost = append(found.Lost, key)
			}
			continue
		}
		if err := c.rewind(ctx, d); err != nil {
			return err
		}
		if err := c.unmark(ctx, d); err != nil {
			return err
		}
		if inside, err := c.surelyInside(ctx, d); err != nil {
			return err
		} else if !inside {
			found.Borderline = append(found.Borderline, key)
		}
		dated, err := c.datedCopy(ctx, d)
		if err != nil {
			return err
		}
		found.Copies = append(found.Copies, dated)
		if d.ref.Namespace != "" {
			needed[containers(d.ref)[0]] = true
		}
		if !c.store.Layout.Builtin(d.ref.Resource) && d.ref.Resource.Group() != "" {
			needed[containers(d.ref)[1]] = true
		}
	}
	for ref := range needed {
		if err := c.addNeeded(ctx, c.store.Layout.Key(ref)); err != nil {
			return err
		}
	}
	if err := c.listRelated(ctx); err != nil {
		return err
	}
	slices.Sort(found.Lost)
	slices.SortFunc(found.Copies, func(a, b Copy) int { return cmp.Compare(a.Key, b.Key) })
	slices.SortFunc(found.Needed, func(a, b Copy) int { return cmp.Compare(a.Key, b.Key) })
	if err := c.dateStart(ctx); err != nil {
		return err
	}
	found.Gaps, err = DescribeGaps(ctx, c.record, c.gaps)
	return err
}

// dateStart finds when the first of the chosen deletions began.
func (c *collection) dateStart(ctx context.Context) (err error) {
	chosen := slices.Collect(maps.Values(c.chosen))
	if len(chosen) == 0 {
		return nil
	}
	first := slices.MinFunc(chosen, func(a, b *deletion) int { return cmp.Or(cmp.Compare(a.began, b.began), cmp.Compare(a.key, b.key)) })
	c.found.Revision = first.began - 1
	c.found.ByTimestamp = first.copy.Dying && !first.requested.IsZero()
	if !c.found.ByTimestamp {
		c.found.Began, err = c.when(ctx, first)
		return err
	}
	dated := slices.DeleteFunc(chosen, func(d *deletion) bool { return d.requested.IsZero() })
	requested := slices.MinFunc(dated, func(a, b *deletion) int { return a.requested.Compare(b.requested) }).requested
	c.found.Began = past.Moment{Earliest: requested, Latest: requested.Add(time.Second)}
	return nil
}

// surelyInside reports whether a deletion certainly began inside the window. Only the root of a cascade is judged, as the rest go with it.
func (c *collection) surelyInside(ctx context.Context, d *deletion) (bool, error) {
	if c.picks != nil {
		return !c.picks.borderline.Has(keyAt{d.key, d.began}), nil
	}
	if len(c.Keys) > 0 || c.Release != "" || d.cause != nil || d.uninstall != nil {
		return true, nil
	}
	m, err := c.when(ctx, d)
	return c.surelyHolds(m), err
}

func (c *collection) addNeeded(ctx context.Context, key string) error {
	if c.chosen[key] != nil {
		return nil
	}
	if now, err := c.store.Get(ctx, key); now != nil || err != nil {
		return err
	}
	last, _, err := c.lastDeletions(ctx, []string{key}, 0, c.store.Revision())
	switch d := last[key]; {
	case d == nil:
	case d.object == nil:
		c.found.Lost = append(c.found.Lost, key)
	default:
		delete(c.found.Retired, key)
		var dated Copy
		dated, err = c.datedCopy(ctx, d)
		c.found.Needed = append(c.found.Needed, dated)
	}
	return err
}

func (c *collection) datedCopy(ctx context.Context, d *deletion) (Copy, error) {
	seen, err := c.record.TimeOf(ctx, d.copy.SeenAt)
	return Copy{Copy: *d.copy, Root: d.root().key, Seen: seen.Earliest.UTC().Truncate(time.Second)}, err
}
