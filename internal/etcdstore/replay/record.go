package replay

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// record turns an entry's effects into changes, and counts its revision. guarded means that one compare alone decides it.
func (m *machine) record(entry int32, accepted verdict, guarded bool) {
	m.dropIdleEffects()
	wrote := certainly(len(m.effects) > 0).and(maybe)
	for _, e := range m.effects {
		if accepted.and(e.reached).and(m.changesKey(e)) == yes {
			wrote = yes
		}
	}
	m.bounds.settle(entry, wrote)
	if m.bounds.advance(int(entry)); m.bounds.wrote[entry] == no {
		return
	}
	alone := len(m.effects) == 1
	for _, e := range m.effects {
		if e.key == 0 {
			m.unnamed = append(m.unnamed, entry)
			if e.span != nil {
				m.ranges = append(m.ranges, RangeDeletion{Span: *e.span, entry: entry})
			}
			continue
		}
		// An earlier operation of the same entry may have deleted it.
		changes := m.changesKey(e)
		if changes == no {
			continue
		}
		settled := accepted.and(e.reached) == yes
		if alone && m.bounds.wrote[entry] == yes {
			settled, changes = true, yes
		}
		c := m.changeOf(e, entry)
		c.settled, c.happened, c.alone = settled, settled && changes == yes, alone
		c.guarded = guarded && e.guard != Unknown && alone
		c.hidden = e.inRange && m.last[e.key] == 0 && m.base == nil
		m.changes = append(m.changes, c)
		m.last[e.key] = int32(len(m.changes))
		m.reindex(e.key)
	}
}

// dropIdleEffects removes the deletions of keys that do not exist. etcd lets one nested transaction delete
// what an earlier one of the same request has put, so the state before the entry does not decide those.
func (m *machine) dropIdleEffects() {
	var put []walfile.Key
	kept := m.effects[:0]
	for _, e := range m.effects {
		switch {
		case e.put != nil:
			put = append(put, e.key)
		case slices.Contains(put, e.key):
			e.guard = Unknown // the compare was about the key as it was before that put
		case m.changesKey(e) == no:
			continue
		}
		kept = append(kept, e)
	}
	m.effects = kept
}

// changesKey is whether an effect, if it is reached, makes a change.
func (m *machine) changesKey(e effect) verdict {
	switch {
	case e.put != nil:
		return yes
	case e.key == 0:
		return maybe
	}
	exists := m.exists(e.key)
	if exists == maybe && e.guard != Unknown {
		return certainly(e.guard > 0)
	}
	return exists
}

func (m *machine) changeOf(e effect, entry int32) Change {
	c := Change{Previous: e.guard, writeState: writeState{key: e.key, entry: entry, earlier: m.last[e.key]}}
	c.Key, c.Deleted = m.keys.Name(e.key), e.put == nil
	before := vagueState
	if states := m.states(e.key); len(states) == 1 {
		before = states[0]
	}
	if low, high := m.modRevision(before); low == high {
		c.Previous = low
	}
	if c.Deleted {
		return c
	}
	c.Value, c.Lease = e.put.Value, e.put.Number
	if e.put.KeepValue {
		c.Value, c.ValueLost = before.Value, before.vague
	}
	if e.put.KeepLease {
		c.Lease = before.Lease
	}
	if earliest, latest := m.bounds.of(entry); c.Previous == 0 {
		if c.Version = 1; earliest == latest {
			c.CreateRevision = earliest
		}
	} else if c.CreateRevision = before.CreateRevision; before.Version != 0 {
		c.Version = before.Version + 1
	}
	if c.vague = before.vague && (e.put.KeepValue || e.put.KeepLease); c.vague {
		m.attach(anyLease, e.key)
	} else if c.Lease != 0 {
		m.attach(c.Lease, e.key)
	}
	return c
}

func (m *machine) attach(lease int64, key walfile.Key) {
	m.attached[lease] = append(m.attached[lease], key)
}
