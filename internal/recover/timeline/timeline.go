// Package timeline reads a cluster's past in Kubernetes' terms.
//
// [Read] lists what was created, changed and deleted, and ties each cascade to its cause.
// [FindDeleted] gathers what it takes to reverse the same: the copies of deleted objects, and perhaps both sides of every change.
package timeline

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// Action is what happened to an object.
type Action string

// The actions.
const (
	Created Action = "created"
	Changed Action = "changed"
	// Terminating is the write that set the deletionTimestamp of an object that could not go at once.
	Terminating Action = "terminating"
	Deleted     Action = "deleted"
)

// Removes reports whether the action is part of a deletion.
func (a Action) Removes() bool { return a == Terminating || a == Deleted }

// Entry is one change.
type Entry struct {
	// Time is zero if nothing on record tells.
	Time time.Time `json:"time,omitzero"`
	// Precision is how many seconds Time may be off. It is absent if only one side is bounded.
	Precision *float64 `json:"precisionSeconds,omitempty"`
	Revision  int64    `json:"revision"`
	Action    Action   `json:"action"`
	Key       string   `json:"key"`
	// By is empty if it is not known. See [Authors].
	By string `json:"by"`
	// Inferred means that the record does not prove the change, or its revision.
	Inferred bool `json:"inferred,omitempty"`
	// CausedBy is the key of the object whose creation or deletion led to this change.
	CausedBy string `json:"causedBy,omitempty"`
	// Release is the name of the Helm release whose uninstall begins with this change of its newest record.
	Release string `json:"release,omitempty"`

	// Left says why a change that a [Filter] may mean is listed, and not selected.
	Left string `json:"left,omitempty"`

	Ref    registry.Ref `json:"-"`
	Moment past.Moment  `json:"-"`
	// Cause is the entry of CausedBy. It has no cause itself, and may lie outside what was asked for.
	Cause *Entry `json:"-"`

	// named is set if the object is one of [Options.Keys], or the change follows from a change of one.
	named bool
	// finished is set if the deletion that it begins has ended, which a narrow timeline may not list.
	finished bool
	// write is nil for a follower that is not listed.
	write *attribution
	// stored is the object after the change, or before it if it is a deletion. meta is read from that.
	stored etcdstore.KeyValue
	meta   registry.Meta
	// content says whether the object meets the filter's selectors, on either side of the change.
	content fit
}

// Gap is a stretch whose changes are not on record.
type Gap struct {
	// AfterRevision is 0 for all that came before the record starts.
	AfterRevision int64     `json:"afterRevision"`
	UntilRevision int64     `json:"untilRevision"`
	From          time.Time `json:"from,omitzero"`
	To            time.Time `json:"to,omitzero"`
	// RangeStart is set if all that is missing is which keys a deletion of a range removed. An empty RangeEnd means no end.
	RangeStart string `json:"rangeStart,omitempty"`
	RangeEnd   string `json:"rangeEnd,omitempty"`
}

// Timeline is what happened in a window, oldest first.
type Timeline struct {
	Entries []*Entry `json:"entries"`
	Gaps    []Gap    `json:"gaps"`
	// Hidden counts the routine changes that were left out.
	Hidden int `json:"hidden"`
	// Authors are all who made a change in the window, whatever [Filter.By] says.
	Authors []string `json:"-"`
	// Catalog has the built-in resources, and those that were seen.
	Catalog *registry.Catalog `json:"-"`
}

// Window is a stretch of time. A zero end is open.
type Window struct{ Since, Until time.Time }

// Revisions gives a range that holds every change in the window, as a [past.Query] takes it. It ends no later than newest.
func (w Window) Revisions(ctx context.Context, record *past.Past, newest int64) (after, until int64, err error) {
	until = newest
	if !w.Since.IsZero() {
		if after, _, err = record.RevisionAt(ctx, w.Since); errors.Is(err, past.ErrBeforeRecord) {
			after = 0
		} else if err != nil {
			return 0, 0, err
		}
	}
	if !w.Until.IsZero() {
		if _, until, err = record.RevisionAt(ctx, w.Until); err != nil && !errors.Is(err, past.ErrBeforeRecord) {
			return 0, 0, err
		}
	}
	// To a query, an until of 0 means the newest.
	return after, max(1, min(until, newest)), nil
}

// Options are a selection: they say which changes are listed, and so which an undelete or a revert takes back.
type Options struct {
	Window
	Filter
	// Matches tests an object against the filter's selectors. It is nil if there are none.
	Matches func(context.Context, etcdstore.KeyValue) (bool, error)
	// Namespace keeps a namespace and what is in it. Empty keeps all.
	Namespace string
	// Keys keeps those objects, and what their creation or deletion caused. With Resources as well, either will do.
	Keys []string
	// UntilRevision, unless it is 0, leaves out all that came after it.
	UntilRevision int64
	// Deleted keeps only deletions.
	Deleted bool
	// All includes routine churn.
	All     bool
	Authors Authors
}

// Read lists the changes on record. The store says how to read keys and values.
func Read(ctx context.Context, store *registry.Store, record *past.Past, options Options) (Timeline, error) {
	r := newReader(finder{store, record}, options)
	gaps, err := r.read(ctx, cmp.Or(options.UntilRevision, math.MaxInt64))
	if last := len(gaps) - 1; err == nil && last >= 0 && gaps[last].Until == r.until && gaps[last].Range == nil {
		gaps[last].Until, err = endOfGap(ctx, record, r.until)
	}
	if err == nil {
		r.timeline.Gaps, err = DescribeGaps(ctx, record, gaps)
	}
	r.timeline.Entries = slices.DeleteFunc(r.timeline.Entries, func(e *Entry) bool { return !r.inWindow(e) || !r.lists(e) })
	return r.timeline, err
}

// endOfGap gives the revision at which the record resumes, for a window that ends inside a gap.
func endOfGap(ctx context.Context, record *past.Past, revision int64) (int64, error) {
	later, err := Gaps(ctx, record, revision)
	if len(later) > 0 && later[0].After <= revision {
		return later[0].Until, err
	}
	return revision, err
}

// Gaps lists the gaps after a revision. It opens every file that the record has from there on.
func Gaps(ctx context.Context, record *past.Past, after int64) ([]past.Gap, error) {
	return record.Changes(ctx, past.Query{Span: etcdstore.Only(""), After: after}, func(past.Change) error { return nil })
}

// DescribeGaps adds to each gap the earliest time at which it may start and the latest at which it may end, where those are known.
func DescribeGaps(ctx context.Context, record *past.Past, gaps []past.Gap) ([]Gap, error) {
	described := []Gap{}
	for _, gap := range gaps {
		end, err := record.TimeOf(ctx, gap.Until)
		if err != nil {
			return nil, err
		}
		g := Gap{UntilRevision: gap.Until, To: end.Latest.UTC().Round(time.Second)}
		if gap.Range != nil {
			g.AfterRevision = gap.After
			g.RangeStart = gap.Range.From
			g.RangeEnd = gap.Range.To
		} else if gap.After > 1 {
			start, err := record.TimeOf(ctx, gap.After)
			if err != nil {
				return nil, err
			}
			g.AfterRevision = gap.After
			g.From = start.Earliest.UTC().Round(time.Second)
		}
		described = append(described, g)
	}
	return described, nil
}

// roughly is a moment to the second, or the zero time.
func roughly(m past.Moment) time.Time { return m.Time().UTC().Round(time.Second) }

// Stamp gives a moment as JSON shows it: its time to the second, and by how many seconds that may be off, if that is known.
func Stamp(m past.Moment) (t time.Time, precision *float64) {
	if !m.Earliest.IsZero() && !m.Latest.IsZero() {
		t = roughly(m)
		if m.Latest.Sub(m.Earliest) < time.Second {
			t = m.Time().UTC().Truncate(time.Second) // the second in which it happened, as Kubernetes' own timestamps give it
		}
		return t, new(float64((max(t.Sub(m.Earliest), m.Latest.Sub(t)) + time.Second - 1) / time.Second))
	}
	return roughly(m), nil
}

// When dates a change. One that is known only from the two sides of a gap may lie anywhere in it.
func When(ctx context.Context, record *past.Past, c past.Change) (past.Moment, error) {
	m, err := record.TimeOf(ctx, c.ModRevision)
	if err != nil || c.Proved || c.Earliest == 0 || c.Earliest >= c.ModRevision {
		return m, err
	}
	start, err := record.TimeOf(ctx, c.Earliest)
	m.Earliest = start.Earliest
	return m, err
}
