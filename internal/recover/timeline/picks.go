package timeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
)

// picks are the entries that a timeline selects, for a search that takes back just those. A nil value has every deletion.
type picks struct {
	*reader
	// entries are oldest first.
	entries  []*Entry
	selected sets.Set[keyAt]
	// borderline are those of the selected that may lie just outside the window.
	borderline sets.Set[keyAt]
}

// NoSuchAuthorError means that nobody of a name in [Filter.By] changed anything in the window.
type NoSuchAuthorError struct {
	By, Authors []string
}

func (e *NoSuchAuthorError) Error() string {
	text := fmt.Sprintf("no change by %s is on record there", strings.Join(e.By, " or "))
	if len(e.Authors) > 0 {
		text += "; the authors are " + strings.Join(e.Authors, ", ")
	}
	return text
}

// addSelected chooses what the timeline of the same selection shows.
func (c *collection) addSelected(ctx context.Context, after, until int64) error {
	options := Options{
		Window: c.Window, Filter: c.Filter, Matches: c.Matches, Namespace: c.Namespace, Keys: c.Keys,
		Authors: Authors{Requests: c.Requests, Own: c.Own},
	}
	c.picks = &picks{reader: newReader(c.finder, options), selected: sets.New[keyAt](), borderline: sets.New[keyAt]()}
	c.picks.takesBack = true
	gaps, err := c.picks.read(ctx, min(cmp.Or(c.Revision, until), c.store.Revision()))
	if err != nil {
		return err
	}
	c.pickEntries()
	if len(c.Filter.By) > 0 && len(c.picks.entries) == 0 && !c.picks.hasAnyByAuthors() {
		return &NoSuchAuthorError{By: c.Filter.By, Authors: c.picks.timeline.Authors}
	}
	if c.Reverts {
		if c.found.Changes, err = c.gatherChanges(ctx); err != nil {
			return err
		}
	}
	// The search reads the record once more, which is spared where nothing was deleted.
	if slices.ContainsFunc(c.picks.entries, func(e *Entry) bool { return e.Action.Removes() }) {
		err = c.addWindow(ctx, after, until)
	}
	c.gaps = gaps
	return err
}

func (c *collection) pickEntries() {
	p := c.picks
	for _, e := range p.timeline.Entries {
		root := cmp.Or(e.Cause, e)
		switch own := root.write.Own; {
		case !p.inWindow(root) || !p.lists(e):
		case !c.Reverts && !e.Action.Removes() && (e.Action != Created || e.Left != ""):
			// An undelete needs only the creations, to tell what lived for a moment.
		case e.Left != "":
			if e == root {
				c.found.Left[e.Key] = fmt.Sprintf("it was %s, and %s", e.Action.asParticiple(), e.Left)
			}
			c.found.Anonymous = c.found.Anonymous || (e.Action.Removes() && e.Left == whyUnknownAuthor && c.Requests == nil)
		case own != nil && own.takesBack():
			c.found.Left[root.Key] = cmp.Or(c.found.Left[root.Key], "what etcdrescue has taken back is no accident; undo reverses that")
		default:
			p.entries = append(p.entries, e)
			p.selected.Insert(keyAt{e.Key, e.Revision})
			if e == root && !c.surelyHolds(e.Moment) {
				p.borderline.Insert(keyAt{e.Key, e.Revision})
			}
		}
	}
}

// hasAnyByAuthors tells a mistyped name from an author who has done nothing that is to be taken back.
func (p *picks) hasAnyByAuthors() bool {
	return slices.ContainsFunc(p.timeline.Entries, func(e *Entry) bool { return p.inWindow(e) && p.fitOfAuthor(e) == fits })
}

func (a Action) asParticiple() Action {
	if a == Terminating {
		return Deleted
	}
	return a
}

func (p *picks) has(key string, revision int64) bool { return p.selected.Has(keyAt{key, revision}) }

func (p *picks) hasUninstall(u *uninstall) bool {
	return p == nil || (u != nil && p.has(u.key, u.began))
}

func (p *picks) names(d *deletion) bool { return p != nil && p.namedKeys.Has(d.key) }

// hasDeletion also goes by the start of the cascade, of which a timeline of some types lists only a part.
func (p *picks) hasDeletion(d *deletion) bool {
	root := d.root()
	return p.hasUninstall(root.uninstall) || p.has(d.key, d.end) || p.has(root.key, root.end)
}

// hasCreationOf reports whether the last creation before a deletion is selected.
func (p *picks) hasCreationOf(d *deletion) bool {
	for _, e := range slices.Backward(p.attributed[d.key]) {
		if e.Action == Created && e.Revision <= d.began {
			return p.has(e.Key, e.Revision)
		}
	}
	return false
}

// markOutlived finds the selected deletions whose object would be gone by now anyway. all is oldest first.
func (c *collection) markOutlived(ctx context.Context, all []*deletion) error {
	if c.picks == nil {
		return nil
	}
	deletedByOthers := sets.New[string]()
	for _, d := range slices.Backward(all) {
		if !c.picks.hasDeletion(d) {
			// Whoever deletes only what the selection made has not chosen to be without the original.
			if !c.picks.hasCreationOf(d) {
				deletedByOthers.Insert(d.key)
			}
		} else if deletedByOthers.Has(d.key) {
			now, err := c.store.Get(ctx, d.key)
			if err != nil {
				return err
			}
			d.outlived = now == nil
		}
	}
	return nil
}

// dropExcluded leaves out what the filter excludes, and what those objects own.
func (c *collection) dropExcluded() {
	excludedKeys := sets.New(c.Filter.Exclude...)
	var excluded []*deletion
	dependents := map[types.UID][]*deletion{}
	for key, d := range c.chosen {
		if c.Filter.excludes(c.store.Layout, key, excludedKeys.Has) {
			excluded = append(excluded, d)
		}
		if d.object != nil && d.object.Controller() != nil {
			owner := d.object.Controller().UID
			dependents[owner] = append(dependents[owner], d)
		}
	}
	gone := graph.Reach(excluded, func(d *deletion) []*deletion {
		if d.object == nil {
			return nil
		}
		return dependents[d.object.UID]
	})
	for d := range gone {
		delete(c.chosen, d.key)
		c.found.Left[d.key] = "--exclude leaves it out"
	}
}
