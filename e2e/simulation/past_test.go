//go:build e2e

package simulation

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// checkThePast reads the running cluster's past as undelete and --at do, from all that every history has left.
func (w *world) checkThePast() {
	c := w.own
	c.compact(true)
	for _, m := range c.members {
		w.must(m.await(w.t.Context()))
	}
	live, err := etcdstore.Dial(w.t.Context(), etcdstore.Config{Endpoints: []string{c.members[0].url}, DialTimeout: patience, CommandTimeout: patience})
	w.must(err)
	defer func() { w.must(live.Close()) }()
	var others []string
	if backups, _ := os.ReadDir(w.backups()); len(backups) > 0 {
		others = append(others, w.backups())
	}
	for _, other := range w.others {
		others = append(others, other.members[0].dir)
	}
	for _, withOwnWAL := range []bool{true, false} {
		from := slices.Clone(others)
		if withOwnWAL {
			from = slices.Insert(from, w.IntN(len(from)+1), c.members[0].dir)
		}
		record, err := past.Open(w.t.Context(), past.Options{Head: live, From: from})
		w.must(err)
		c.checkCopies(record, withOwnWAL)
		c.checkViews(record)
		c.checkChanges(record)
		c.checkOwnWALsAreUsed(record)
		w.step("the past, from %q: %q", from, record.Notes())
		w.must(record.Close())
	}
}

// checkOwnWALsAreUsed wants nothing to be made safe by calling the cluster's own past foreign.
func (c *cluster) checkOwnWALsAreUsed(record *past.Past) {
	for _, own := range append([]*cluster{c}, c.others...) {
		wal := filepath.Join(own.members[0].dir, "member", "wal")
		if (own == c || own.rebuiltAs == c) && slices.ContainsFunc(record.Notes(), func(note past.Note) bool { return note.LeftOut && note.Path == wal }) {
			c.t.Errorf("the cluster's own WAL is called foreign")
		}
	}
}

// checkCopies asks for each key just before and just after each write to it, in any history.
func (c *cluster) checkCopies(record *past.Past, withOwnWAL bool) {
	for _, h := range append([]*cluster{c}, c.others...) {
		for _, w := range h.writes {
			if w.revision > c.revision || (w.key == leaseKey && c.IntN(8) > 0) {
				continue
			}
			c.checkCopy(record, w.key, w.revision)
			found := c.checkCopy(record, w.key, w.revision-1)
			if before := c.at(w.revision - 1)[w.key]; h == c && withOwnWAL && w.value == "" && before.revision > c.logged {
				c.score.exactCopies.count(found != nil && found.Certainty == past.Exact)
			}
		}
	}
}

func (c *cluster) checkCopy(record *past.Past, key string, revision int64) *past.Copy {
	found, err := record.Copy(c.t.Context(), key, revision)
	c.must(err)
	switch {
	case found == nil || found.Certainty == past.Lost || found.Certainty == past.Unproved:
	case !c.wrote(string(found.Value)):
		c.t.Errorf("%s at revision %d is called %s, from %s, and is of another history", key, revision, found.Certainty, found.Origin)
	case found.Certainty == past.Exact && string(found.Value) != c.at(revision)[key].value:
		c.t.Errorf("%s at revision %d is called exact, from %s, and is not", key, revision, found.Origin)
	}
	return found
}

func (c *cluster) checkViews(record *past.Past) {
	for i := c.IntN(5); i < len(c.writes); i += 5 {
		revision := c.writes[i].revision
		view, err := record.View(c.t.Context(), revision)
		if errors.Is(err, past.ErrGap) {
			continue
		}
		c.must(err)
		if wrong := c.differences(c.stateOf(view), revision); len(wrong) > 0 && past.DoubtAbout(view) == nil {
			c.t.Errorf("revision %d is called exact, and these keys are wrong: %q", revision, wrong)
		}
	}
}

// checkChanges wants every proved change to have happened, and every deletion to be listed or in a gap that is named.
func (c *cluster) checkChanges(record *past.Past) {
	listed := map[write]bool{}
	gaps, err := record.Changes(c.t.Context(), past.Query{AcrossGaps: true}, func(change past.Change) error {
		w := write{key: change.Key, value: string(change.Value), revision: change.ModRevision}
		listed[w] = true
		inRange := w
		inRange.inRange = true
		if change.Proved && !slices.Contains(c.writes, w) && !slices.Contains(c.writes, inRange) {
			c.t.Errorf("a change to %s at revision %d is called proved, from %s, and did not happen", w.key, w.revision, change.Origin)
		}
		return nil
	})
	c.must(err)
	if slices.ContainsFunc(record.Notes(), func(note past.Note) bool { return note.Unproved }) {
		return
	}
	for _, w := range c.writes {
		named := slices.ContainsFunc(gaps, func(gap past.Gap) bool { return gap.After < w.revision && w.revision <= gap.Until })
		if w.inRange && !named && !listed[write{key: w.key, revision: w.revision}] {
			c.t.Errorf("the deletion of %s at revision %d is neither listed nor in a gap: %v", w.key, w.revision, gaps)
		}
	}
}
