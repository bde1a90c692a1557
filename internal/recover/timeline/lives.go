package timeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const (
	// replacedWithin is how soon after a deletion a new object of that name is taken for a replacement.
	replacedWithin = time.Hour
	// establishedAfter is the age at which a replacement has become the object that people rely on.
	establishedAfter = 24 * time.Hour
)

// AmbiguousError means that several objects of one name were deleted, and that the record does not show which is meant.
type AmbiguousError struct {
	// Key is empty if the search was for a release.
	Key string
	// Choices are the deletions, oldest first.
	Choices []Choice
}

// Choice is one of several deletions.
type Choice struct {
	Began past.Moment
	// Revision is the last one before it began. As [Search.Revision] it chooses this deletion.
	Revision int64
}

func (e *AmbiguousError) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("the release was uninstalled %d times, and installed anew in between", len(e.Choices))
	}
	return fmt.Sprintf("%d different objects were deleted at %s, and the later may be only a replacement of the earlier", len(e.Choices), e.Key)
}

// identity tells a deleted object from others of its name. A value that is encrypted shows no UID, but returns byte for byte.
func (d *deletion) identity() string {
	if d.object.UID == "" {
		return string(d.copy.Value)
	}
	return string(d.object.UID)
}

// sameObject reports whether two deletions are known to be of one object.
func sameObject(a, b *deletion) bool {
	return a.object != nil && b.object != nil && a.identity() == b.identity()
}

// markUndone notes whether a deletion was this tool's own undo.
func (c *collection) markUndone(ctx context.Context, d *deletion) error {
	if !c.Own.wrote(d.key, d.end) {
		return nil
	}
	moment, err := c.record.TimeOf(ctx, d.end)
	write, found := c.Own.Find(d.key, d.end, moment)
	d.undone = found && write.Command == "undo"
	return err
}

// markReturns links each deletion to the next one of the same object, which had come back in between. all is oldest first.
func markReturns(all []*deletion) {
	type identity struct{ key, object string }
	previous := map[identity]*deletion{}
	for _, d := range all {
		if d.object == nil {
			continue
		}
		id := identity{d.key, d.identity()}
		// A purge that is still running takes what comes back, and that is the same accident.
		if earlier := previous[id]; earlier != nil && earlier.root() != d.root() {
			earlier.deletedAgain = true
			d.hadReturned = true
		}
		previous[id] = d
	}
}

// mayBeReplacement reports whether a deleted object was young enough to have been made in answer to an earlier deletion.
func (c *collection) mayBeReplacement(ctx context.Context, d *deletion) (bool, error) {
	if d.object == nil || d.copy.CreateRevision == 0 || d.cancelled {
		return false, nil
	}
	created := d.object.Created()
	if created.Unix() <= 0 {
		return c.within(ctx, d.copy.CreateRevision, d.began, establishedAfter)
	}
	deleted, err := c.when(ctx, d)
	return deleted.Earliest.Sub(created) <= establishedAfter, err
}

// preferOriginals replaces each key's last deletion with the one that is the accident, or gives an [*AmbiguousError].
func (c *collection) preferOriginals(ctx context.Context, last map[string]*deletion, after int64) error {
	doubtful, from := sets.New[string](), c.store.Revision()
	for key, d := range last {
		if err := c.markUndone(ctx, d); err != nil {
			return err
		}
		young, err := c.mayBeReplacement(ctx, d)
		if err != nil {
			return err
		}
		if d.undone {
			doubtful.Insert(key)
			from = after
		} else if young && c.Until.IsZero() {
			doubtful.Insert(key)
			from = min(from, d.copy.CreateRevision)
		}
	}
	if len(doubtful) == 0 {
		return nil
	}
	from, err := c.revisionBefore(ctx, from, replacedWithin)
	if err != nil {
		return err
	}
	byKey, _, err := c.deletionsOf(ctx, doubtful, max(from, after))
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		lives, err := c.livesUpTo(ctx, byKey[key], last[key].end)
		if err != nil {
			return err
		}
		if len(lives) == 0 {
			continue // only an undo has deleted it, so nothing else can be meant
		}
		if last[key], err = c.original(ctx, lives); err != nil {
			return err
		}
	}
	return nil
}

// revisionBefore gives a revision that is at least some time before another, or 0 if the clock knows of none.
func (f finder) revisionBefore(ctx context.Context, revision int64, by time.Duration) (int64, error) {
	if revision == 0 {
		return 0, nil
	}
	moment, err := f.record.TimeOf(ctx, revision)
	if err != nil || moment.Earliest.IsZero() {
		return 0, err
	}
	after, _, err := Window{Since: moment.Earliest.Add(-by)}.Revisions(ctx, f.record, revision)
	return after, err
}

// livesUpTo loads one key's deletions up to a revision, and leaves out those that an undo made.
func (c *collection) livesUpTo(ctx context.Context, all []*deletion, end int64) (lives []*deletion, err error) {
	for _, d := range all {
		if err := c.markUndone(ctx, d); err != nil {
			return nil, err
		}
		if d.undone || d.end > end {
			continue
		}
		if err := c.load(ctx, d); err != nil {
			return nil, err
		}
		lives = append(lives, d)
	}
	return lives, nil
}

// original chooses among one key's deletions, which are oldest first.
func (c *collection) original(ctx context.Context, lives []*deletion) (*deletion, error) {
	candidates, err := c.succession(ctx, lives)
	if err != nil {
		return nil, err
	}
	last := candidates[len(candidates)-1]
	if len(candidates) == 1 || !c.Until.IsZero() {
		return last, nil
	}
	// One that is there now has been chosen before, or has not gone yet.
	for _, d := range candidates {
		if there, err := c.isThere(ctx, d); there || err != nil {
			return d, err
		}
	}
	// An object that stood in the way of an earlier run was removed to let the one before it return.
	for len(candidates) > 1 && c.Own.conflicted(last.key, last.copy.CreateRevision, last.began) {
		candidates = candidates[:len(candidates)-1]
		last = candidates[len(candidates)-1]
	}
	if len(candidates) == 1 {
		return last, nil
	}
	ambiguous := &AmbiguousError{Key: last.key}
	for _, d := range candidates {
		began, err := c.when(ctx, d)
		if err != nil {
			return nil, err
		}
		ambiguous.Choices = append(ambiguous.Choices, Choice{Began: began, Revision: d.began - 1})
	}
	return nil, ambiguous
}

// succession gives the last deletion, after those of the objects that it may have replaced, oldest first.
func (c *collection) succession(ctx context.Context, lives []*deletion) ([]*deletion, error) {
	first := len(lives) - 1
	for ; first > 0; first-- {
		d := lives[first]
		// What someone has brought back before is no mere replacement.
		if slices.ContainsFunc(lives[:first], func(earlier *deletion) bool { return sameObject(earlier, d) }) {
			break
		}
		young, err := c.mayBeReplacement(ctx, d)
		if err != nil {
			return nil, err
		}
		if !young {
			break
		}
		soon, err := c.within(ctx, lives[first-1].end, d.copy.CreateRevision, replacedWithin)
		if err != nil {
			return nil, err
		}
		if !soon {
			break
		}
	}
	return lives[first:], nil
}

// isThere reports whether the object of a deletion exists now.
func (f finder) isThere(ctx context.Context, d *deletion) (bool, error) {
	now, err := f.store.Get(ctx, d.key)
	if err != nil || now == nil || d.object == nil {
		return false, err
	}
	current := &deletion{copy: &past.Copy{KeyValue: *now}, object: cluster.Read(ctx, f.store, *now)}
	return sameObject(d, current), nil
}
