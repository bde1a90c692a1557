// Package replay works out what the requests in a WAL did. The log records neither that nor their revisions.
//
// Every question about an entry is answered yes, no or maybe. Given the state before the first entry, the
// base, there are no maybes: see [Exact]. Without it, [Infer] resolves maybes by counting. Each entry
// makes one revision or none, so if two known revisions lie as far apart as there are entries between them
// that may have written, then all of those did. A change that remains a maybe is returned as not proved.
package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

var (
	// ErrContradiction means that the entries cannot have led to the revisions that are known.
	ErrContradiction = errors.New("the entries do not lead to the revisions that are known")
	// ErrUnplaced means that nothing tells the revision of any entry.
	ErrUnplaced = errors.New("nothing tells at which revisions the entries were applied")
)

// Unknown is a [Change.Previous] that is not known.
const Unknown = -1

// Change is what a request did to one key. CreateRevision and Version are 0 where they are not known.
type Change struct {
	etcdstore.Event
	// Previous is the key's mod revision just before: 0 if it was absent, or [Unknown].
	Previous int64
	// Earliest and Latest bound ModRevision, which is an estimate if they differ.
	Earliest, Latest int64
	// Proved means that the change was made, and at ModRevision.
	Proved bool
	// ValueLost marks a put that kept a value from before the log.
	ValueLost bool

	writeState
}

// Result is the changes after revision After up to Until, in order. Without a base it lacks the
// deletions of keys that the log never names, as when a lease from before the log expires.
type Result struct {
	// After and Until are estimates if the first or the last changes are not proved.
	After, Until int64
	// Began and Reached are the safe bounds within those: the log surely has every request after Began, up to Reached.
	Began, Reached int64
	Changes        []Change
	// Ranges is empty if there was a base.
	Ranges []RangeDeletion
	// Disputed means that a replay in another [Dialect] may give another result.
	Disputed bool
}

// Base is the whole state of etcd before the first entry.
type Base struct {
	etcdstore.View
	Compacted int64
	Leases    map[int64]int64
	Alarms    []etcdstore.MemberAlarm
	// Version is one that etcd had reached, or empty. Dialect decides what that leaves open.
	Version string
	Dialect Dialect
}

// Anchor says that etcd was at Revision once it had applied the first Entries entries.
type Anchor struct {
	Entries  int
	Revision int64
}

// Exact replays entries from a base. It fails with [ErrContradiction] if they were not applied to that base.
func Exact(ctx context.Context, keys *walfile.Keys, entries []walfile.Entry, base *Base, anchors []Anchor) (*Result, error) {
	m := newMachine(ctx, keys, entries, append(slices.Clone(anchors), Anchor{0, base.Revision()}))
	m.base = base
	m.run()
	// A wrong base shifts every revision. A single compare that does not fit may merely have been stale.
	const tolerated = 4
	off := 0
	for _, claim := range anchorsFromCompares(keys, entries, base.Dialect) {
		if off++; m.bounds.low[claim.Entries] == claim.Revision {
			off = 0
		} else if off > tolerated {
			m.bounds.contradict(claim.Entries)
		}
	}
	return m.result()
}

// Evidence is what is known besides the entries. All of it is optional.
type Evidence struct {
	Anchors []Anchor
	// NotBefore is a revision that etcd had reached before the first entry.
	NotBefore int64
	// Witness is a view of the cluster at any revision, ideally soon after the last entry.
	Witness etcdstore.View
	// Alarmed means that the witness has an alarm, which may have been raised before the first entry.
	Alarmed bool
}

// Infer replays entries with no base. With no anchor but NotBefore, their revisions are all estimates.
func Infer(ctx context.Context, keys *walfile.Keys, entries []walfile.Entry, evidence Evidence) (*Result, error) {
	evidence.Anchors = slices.Concat(evidence.Anchors, anchorsFromCompares(keys, entries, Dialect{}))
	if len(evidence.Anchors) == 0 && evidence.NotBefore == 0 {
		return nil, ErrUnplaced
	}
	result, err := infer(ctx, keys, entries, evidence, alarmedUntil(entries, evidence.Alarmed))
	if errors.Is(err, ErrContradiction) {
		// etcd also refuses requests for reasons that are not in the log, such as a missing permission.
		return infer(ctx, keys, entries, evidence, len(entries))
	}
	return result, err
}

func infer(ctx context.Context, keys *walfile.Keys, entries []walfile.Entry, evidence Evidence, refusedUntil int) (*Result, error) {
	// Each round is sound by itself, and later ones rarely add anything.
	const maxRounds = 8
	m, witness := newMachine(ctx, keys, entries, evidence.Anchors), evidence.Witness
	m.refusedUntil = refusedUntil
	m.bounds.narrow(0, evidence.NotBefore, unbounded)
	m.bounds.propagate()
	asked := map[walfile.Key]*etcdstore.KeyValue{}
	for round := 1; m.failure() == nil; round++ {
		m.bounds.narrowed = false
		if m.run(); round == maxRounds {
			break
		}
		if m.bounds.propagate(); witness != nil && round > 1 {
			m.consult(witness, asked)
			m.bounds.propagate()
		}
		if !m.bounds.narrowed && round > 1 {
			break
		}
	}
	return m.result()
}

// consult resolves maybes by looking up their keys in the witness.
func (m *machine) consult(witness etcdstore.View, asked map[walfile.Key]*etcdstore.KeyValue) {
	// Each key costs live etcd a request.
	const maxAsked = 5000
	for i := range m.changes {
		c := &m.changes[i]
		earliest, latest := m.bounds.of(c.entry)
		if c.hidden || (c.happened && earliest == latest) || earliest > witness.Revision() {
			continue
		}
		kv, known := asked[c.key]
		if !known && len(asked) < maxAsked && m.err == nil {
			kv, m.err = witness.Get(m.ctx, c.Key)
			asked[c.key] = kv
		}
		if kv == nil {
			continue
		}
		// A key that lived through the entry was neither created nor deleted by it.
		untouched := kv.ModRevision < earliest || (kv.CreateRevision < earliest && (c.Deleted || c.Previous == 0))
		if untouched && c.alone && latest <= witness.Revision() {
			m.bounds.settle(c.entry, no)
		} else if kv.ModRevision <= m.bounds.low[len(m.entries)] {
			m.pin(c.key, kv.ModRevision)
		}
	}
}

func (m *machine) failure() error {
	if m.err == nil && m.bounds.contradiction {
		return fmt.Errorf("%w, near revision %d", ErrContradiction, m.bounds.contradictedAt)
	}
	return m.err
}

func (m *machine) result() (*Result, error) {
	if err := m.failure(); err != nil {
		return nil, err
	}
	estimates := m.bounds.estimate()
	result := &Result{After: estimates[0], Until: estimates[len(m.entries)], Began: m.bounds.high[0], Reached: m.bounds.low[len(m.entries)]}
	for i := range m.changes {
		c := &m.changes[i]
		c.Earliest, c.Latest = m.bounds.of(c.entry)
		c.ModRevision, c.Proved = max(estimates[c.entry+1], result.After+1), c.happened && c.Earliest == c.Latest && !c.vague
	}
	for i := range m.ranges {
		r := &m.ranges[i]
		r.Earliest, r.Latest = m.bounds.of(r.entry)
		r.Revision = max(estimates[r.entry+1], result.After+1)
	}
	result.Ranges = slices.DeleteFunc(m.ranges, func(r RangeDeletion) bool { return m.bounds.wrote[r.entry] == no })
	result.Disputed = m.disputed && m.base != nil
	result.Changes = slices.DeleteFunc(m.changes, func(c Change) bool { return c.hidden })
	return result, nil
}
