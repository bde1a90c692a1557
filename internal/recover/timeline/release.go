package timeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ErrReinstalled means that a new release has the name of the one that was searched for.
var ErrReinstalled = errors.New("has been installed again, and the two histories cannot be mixed")

// NotUninstalledError means that the record holds no uninstall of a Helm release.
type NotUninstalledError struct {
	Namespace, Name string
	// Gaps are the stretches in which one could have gone unrecorded.
	Gaps []Gap
}

func (e *NotUninstalledError) Error() string {
	return fmt.Sprintf("no uninstall of the Helm release %s in the namespace %s is on record", e.Name, e.Namespace)
}

// addRelease chooses all that one uninstall of the search's release deleted.
func (c *collection) addRelease(ctx context.Context, after, until int64) error {
	wanted, err := c.findUninstall(ctx, max(after, c.Revision), until)
	if err != nil {
		return err
	}
	if reinstalled, err := c.isReinstalled(ctx, wanted); err != nil {
		return err
	} else if reinstalled {
		return fmt.Errorf("the Helm release %s %w", c.Release, ErrReinstalled)
	}
	all, err := c.loadLinked(ctx, wanted.began-1, func(registry.Ref) bool { return true })
	if err != nil {
		return err
	}
	for _, d := range all {
		behind := d.root().uninstall
		switch {
		case behind == nil || behind.began != wanted.began:
			c.addPossibleMember(wanted, d)
		case d.deletedAgain:
			c.setAside(d, whyDeletedAgain)
		default:
			c.offer(ctx, d)
		}
	}
	if err := c.listTerminatingMembers(ctx, wanted); err != nil {
		return err
	}
	record, err := c.markedRecord(ctx, wanted)
	if record != nil {
		c.chosen[record.key] = record
	}
	return err
}

// addPossibleMember chooses a deletion that has no copy if it came during an uninstall, so that it is listed as lost.
// Without a copy its annotations are unknown.
func (c *collection) addPossibleMember(u *uninstall, d *deletion) {
	during := d.began <= min(u.finished, u.superseded)
	near := d.ref.Namespace == "" || d.ref.Namespace == u.namespace
	if d.object == nil && during && near && c.chosen[d.key] == nil {
		c.chosen[d.key] = d
	}
}

// listTerminatingMembers lists what an uninstall has marked for deletion, and a finalizer may still hold.
func (c *collection) listTerminatingMembers(ctx context.Context, u *uninstall) error {
	query := past.Query{After: u.began, Until: min(u.finished, u.superseded, c.store.Revision()), AcrossGaps: true}
	if query.After >= query.Until {
		return nil
	}
	_, err := c.record.Changes(ctx, query, func(change past.Change) error {
		ref, isObject := c.store.Layout.Parse(change.Key)
		if change.Deleted || !isObject || alwaysRoutine(ref) || cluster.Read(ctx, c.store, change.KeyValue).Deletion == nil {
			return nil
		}
		if behind := c.uninstalls.behind(ctx, c.store, change.KeyValue, ref, change.ModRevision); behind != nil && behind.began == u.began {
			c.found.Terminating = append(c.found.Terminating, change.Key)
		}
		return nil
	})
	return err
}

// findUninstall gives the first uninstall after the search's revision, if it has one, and otherwise the last in a range.
func (c *collection) findUninstall(ctx context.Context, after, until int64) (*uninstall, error) {
	seen := newUninstalls()
	var gaps []past.Gap
	for _, resource := range []registry.Resource{registry.Secrets, registry.ConfigMaps} {
		records := c.store.Layout.Key(registry.Ref{Resource: resource, Namespace: c.Namespace, Name: recordPrefix + c.Release + ".v"})
		query := past.Query{Span: etcdstore.Prefix(records), After: after, Until: c.store.Revision(), AcrossGaps: true}
		var err error
		gaps, err = c.record.Changes(ctx, query, func(change past.Change) error {
			ref, _ := c.store.Layout.Parse(change.Key)
			seen.note(ctx, c.store, ref, change)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(seen.all) > 0 {
			break
		}
	}
	found := slices.DeleteFunc(seen.byRelease[releaseID{c.Namespace, c.Release}], func(u *uninstall) bool { return u.began > until })
	switch {
	case len(found) == 0:
		described, err := DescribeGaps(ctx, c.record, gaps)
		if err != nil {
			return nil, err
		}
		return nil, &NotUninstalledError{Namespace: c.Namespace, Name: c.Release, Gaps: described}
	case c.Revision > 0:
		return found[0], nil
	case !c.Until.IsZero():
		return found[len(found)-1], nil
	}
	return c.lastUnlessReplacement(ctx, found)
}

// lastUnlessReplacement gives the last uninstall, or an [*AmbiguousError] if that removed only a hasty new install.
func (c *collection) lastUnlessReplacement(ctx context.Context, all []*uninstall) (*uninstall, error) {
	first := len(all) - 1
	for ; first > 0 && all[first-1].reinstalled != ""; first-- {
		earlier := all[first-1]
		soon, err := c.within(ctx, earlier.began, earlier.superseded, replacedWithin)
		if err != nil {
			return nil, err
		}
		young, err := c.within(ctx, earlier.superseded, all[first].began, establishedAfter)
		if err != nil {
			return nil, err
		}
		if !soon || !young {
			break
		}
	}
	if first == len(all)-1 {
		return all[first], nil
	}
	ambiguous := &AmbiguousError{}
	for _, u := range all[first:] {
		began, err := c.record.TimeOf(ctx, u.began)
		if err != nil {
			return nil, err
		}
		ambiguous.Choices = append(ambiguous.Choices, Choice{Began: began, Revision: u.began - 1})
	}
	return nil, ambiguous
}

// linkUninstalls notes, on the root of each cascade, the uninstall that deleted it.
func (c *collection) linkUninstalls(ctx context.Context, all []*deletion) {
	for _, d := range all {
		if d.cause != nil {
			continue
		}
		d.uninstall = c.uninstalls.behind(ctx, c.store, d.copy.KeyValue, d.ref, d.began)
		if d.uninstall != nil && !c.madeInside(d) {
			d.uninstall.predatesWindow = true
		}
	}
}

// isReinstalled reports whether a new release has the name of an uninstalled one. Old records among its own would corrupt its history.
func (c *collection) isReinstalled(ctx context.Context, u *uninstall) (bool, error) {
	if u == nil || u.reinstalled == "" {
		return false, nil
	}
	now, err := c.store.Get(ctx, u.reinstalled)
	return now != nil && now.CreateRevision == u.superseded, err
}

// markedRecord describes the newest record of a release as a deletion, if it is still there as the uninstall marked it: Helm was
// stopped, or kept the history. It is nil otherwise.
func (c *collection) markedRecord(ctx context.Context, u *uninstall) (*deletion, error) {
	now, err := c.store.Get(ctx, u.key)
	if err != nil || now == nil || now.CreateRevision > u.began {
		return nil, err
	}
	o := cluster.Read(ctx, c.store, *now)
	if !UninstallHasMarked(o) {
		return nil, nil
	}
	marked := &past.Copy{KeyValue: *now, Certainty: past.Exact, Origin: past.Origin{Kind: past.History}, SeenAt: c.store.Revision()}
	return &deletion{key: u.key, ref: o.Ref, end: u.began, began: u.began, earliest: u.began, copy: marked, object: o, uninstall: u}, nil
}

// unmark replaces the copy of a release's newest record with the one from before the uninstall. Helm upgrades no release whose
// newest record is marked.
func (c *collection) unmark(ctx context.Context, d *deletion) error {
	if !UninstallHasMarked(d.object) || (d.uninstall == nil && d.object.Release().Status == uninstalled) {
		return nil
	}
	for revision := d.copy.ModRevision - 1; ; {
		earlier, err := c.record.Copy(ctx, d.key, revision)
		if err != nil || earlier == nil || earlier.Certainty == past.Lost {
			return err
		}
		o := cluster.Read(ctx, c.store, earlier.KeyValue)
		if o.UID != d.object.UID {
			return nil
		}
		if !UninstallHasMarked(o) {
			d.copy = earlier
			d.object = o
			return nil
		}
		revision = earlier.ModRevision - 1
	}
}
