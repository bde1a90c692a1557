package replay

import (
	"bytes"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// writeState is what the machine keeps with a change, which is also a state that its key may be in.
type writeState struct {
	// happened is false for a maybe.
	happened bool
	// settled means that the key was in this state afterwards. A deletion is settled even if there was nothing to delete.
	settled bool
	// guarded means that the change was made if, and only if, the key had the mod revision Previous.
	guarded bool
	// alone means that its entry could have changed nothing else.
	alone bool
	// vague means that nothing is known of this state, not even that the key exists.
	vague bool
	// hidden marks the deletion of a key that there is no reason to think existed. It is left out of the result.
	hidden bool
	key    walfile.Key
	// entry is beforeLog for a state from before the first entry.
	entry int32
	// earlier is the key's change before this one, counted from 1.
	earlier int32
}

const beforeLog = -1

var (
	vagueState  = &Change{writeState: writeState{vague: true, settled: true, entry: beforeLog}}
	absentState = &Change{Event: etcdstore.Event{Deleted: true}, writeState: writeState{settled: true, entry: beforeLog}}
)

// maxStates bounds the work for a key with a long run of maybes.
const maxStates = 16

// states are those that a key may be in now, newest first. They are valid until the next call.
func (m *machine) states(key walfile.Key) []*Change {
	m.scratch = m.scratch[:0]
	for at := m.last[key]; at > 0; at = m.changes[at-1].earlier {
		c := &m.changes[at-1]
		if m.scratch = append(m.scratch, c); c.settled {
			return m.scratch
		}
		if len(m.scratch) == maxStates {
			return append(m.scratch, &Change{writeState: writeState{vague: true, entry: c.entry}})
		}
	}
	m.scratch = append(m.scratch, m.initial(key))
	return m.scratch
}

func (m *machine) initial(key walfile.Key) *Change {
	if m.base == nil {
		return vagueState
	}
	if m.fromBase[key] == nil {
		m.fromBase[key] = absentState
		m.walkBase(etcdstore.Only(m.keys.Name(key)), func(kv etcdstore.KeyValue) {
			m.fromBase[key] = &Change{Event: etcdstore.Event{KeyValue: kv}, writeState: writeState{settled: true, entry: beforeLog}}
		})
	}
	return m.fromBase[key]
}

func (m *machine) walkBase(span etcdstore.Span, visit func(etcdstore.KeyValue)) {
	if m.base != nil && m.err == nil {
		m.err = m.base.Walk(m.ctx, span, func(kv etcdstore.KeyValue) error {
			visit(kv)
			return nil
		})
	}
}

// keyOf numbers a key of the base.
func (m *machine) keyOf(name string) walfile.Key {
	key := m.keys.Of([]byte(name))
	for len(m.last) <= int(key) {
		m.last, m.fromBase = append(m.last, 0), append(m.fromBase, nil)
	}
	return key
}

// modRevision bounds a state's mod revision, which is 0 for an absent key.
func (m *machine) modRevision(state *Change) (low, high int64) {
	switch {
	case state.vague:
		return 0, m.bounds.high[state.entry+1]
	case state.Deleted:
		return 0, 0
	case state.entry == beforeLog:
		return state.ModRevision, state.ModRevision
	}
	low, high = m.bounds.of(state.entry)
	return max(low, state.Previous+1), high
}

// every is yes or no if all the states that a key may be in give that answer.
func (m *machine) every(key walfile.Key, ask func(state *Change) verdict) verdict {
	states := m.states(key)
	answer := ask(states[0])
	for _, state := range states[1:] {
		if ask(state) != answer {
			return maybe
		}
	}
	return answer
}

func (m *machine) exists(key walfile.Key) verdict {
	return m.every(key, func(state *Change) verdict {
		if state.vague {
			return maybe
		}
		return certainly(!state.Deleted)
	})
}

func (m *machine) holds(c *walfile.Compare) verdict {
	if c.End != 0 {
		return m.holdsInRange(c)
	}
	// If an earlier request with this very compare failed, the states before it did not pass it.
	ruledOut := false
	return m.every(c.Key, func(state *Change) verdict {
		if ruledOut {
			return no
		}
		// A key may become absent unseen, but never gets an old revision back.
		ruledOut = state.guarded && c.ExpectsRevision() && state.Previous == c.Number && (c.Number != 0 || !m.unnamedSince(state.entry))
		return m.holdsFor(c, state)
	})
}

func (m *machine) unnamedSince(entry int32) bool {
	return len(m.unnamed) > 0 && m.unnamed[len(m.unnamed)-1] > entry
}

// holdsInRange evaluates a compare on every key in a range or, as etcd does if the range is empty, on an absent key.
func (m *machine) holdsInRange(c *walfile.Compare) verdict {
	answer, empty := yes, true
	for _, key := range m.keysIn(c.Key, c.End) {
		if m.exists(key) == yes {
			answer, empty = answer.and(m.every(key, func(state *Change) verdict { return m.holdsFor(c, state) })), false
		}
	}
	switch {
	case m.base == nil:
		return answer.and(maybe)
	case empty:
		return m.holdsFor(c, absentState)
	}
	return answer
}

func (m *machine) holdsFor(c *walfile.Compare, state *Change) verdict {
	low, high := m.modRevision(state)
	switch {
	case c.Target == etcdserverpb.Compare_MOD:
	case state.vague:
		return maybe
	case c.Target == etcdserverpb.Compare_VALUE && state.Deleted:
		return no
	case c.Target == etcdserverpb.Compare_VALUE:
		order := int64(bytes.Compare(state.Value, c.Value))
		return compare(c.Result, order, order, 0)
	case state.Deleted:
	case c.Target == etcdserverpb.Compare_LEASE:
		low, high = state.Lease, state.Lease
	case c.Target == etcdserverpb.Compare_CREATE && state.CreateRevision != 0:
		low, high = state.CreateRevision, state.CreateRevision
	case c.Target == etcdserverpb.Compare_VERSION && state.Version != 0:
		low, high = state.Version, state.Version
	default:
		low = 1
	}
	return compare(c.Result, low, high, c.Number)
}

// compare evaluates a comparison whose left side is known only to lie between low and high.
func compare(result etcdserverpb.Compare_CompareResult, low, high, with int64) verdict {
	var always, never bool
	switch result {
	case etcdserverpb.Compare_EQUAL:
		always, never = low == with && high == with, with < low || with > high
	case etcdserverpb.Compare_NOT_EQUAL:
		return compare(etcdserverpb.Compare_EQUAL, low, high, with).not()
	case etcdserverpb.Compare_GREATER:
		always, never = low > with, high <= with
	case etcdserverpb.Compare_LESS:
		always, never = high < with, low >= with
	default:
		always = true
	}
	if !always && !never {
		return maybe
	}
	return certainly(always)
}

// pin uses the fact that a key once had a mod revision. If only one put can have made that revision, it fixes that put's entry there.
func (m *machine) pin(key walfile.Key, revision int64) {
	if revision <= m.bounds.high[0] {
		return
	}
	writer := int32(beforeLog)
	for at := m.last[key]; at > 0; at = m.changes[at-1].earlier {
		c := &m.changes[at-1]
		earliest, latest := m.bounds.of(c.entry)
		if latest < revision {
			break
		}
		if !c.Deleted && max(earliest, c.Previous+1) <= revision {
			if writer != beforeLog {
				return
			}
			writer = c.entry
		}
	}
	if writer != beforeLog {
		m.bounds.narrow(int(writer), revision-1, revision-1)
		m.bounds.narrow(int(writer)+1, revision, revision)
		m.bounds.settle(writer, yes)
	}
}
