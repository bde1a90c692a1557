package replay

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/btree"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// machine applies entries by etcd's rules, as far as it knows the state.
type machine struct {
	ctx     context.Context
	keys    *walfile.Keys
	entries []walfile.Entry
	// base is nil if the state before the first entry is not known.
	base *Base
	// refusedUntil counts the first entries that etcd may have refused for a reason that is not in the log.
	refusedUntil int
	bounds       *bounds
	err          error

	// The fields below are reset at the start of each run.
	changes []Change
	// last is the position in changes of each key's newest change, counted from 1. It is 0 if there is none.
	last     []int32
	fromBase []*Change
	// leases says of each lease that the log has granted or revoked whether it exists. attached lists the
	// keys that each lease ever had.
	leases    map[int64]verdict
	attached  map[int64][]walfile.Key
	alarms    *alarms
	compacted int64
	// unnamed are the entries that may have deleted keys which the log never names.
	unnamed []int32
	ranges  []RangeDeletion
	// mayExist orders the keys of the log that may exist now. It is nil until a range needs it.
	mayExist *btree.BTreeG[walfile.Key]
	// disputed is set once an entry was met that another Dialect may have judged otherwise.
	disputed bool

	effects []effect
	scratch []*Change
}

func newMachine(ctx context.Context, keys *walfile.Keys, entries []walfile.Entry, anchors []Anchor) *machine {
	return &machine{ctx: ctx, keys: keys, entries: entries, bounds: newBounds(len(entries), anchors), changes: make([]Change, 0, len(entries))}
}

func (m *machine) run() {
	m.changes, m.unnamed, m.ranges, m.mayExist = m.changes[:0], nil, nil, nil
	m.last, m.fromBase = make([]int32, m.keys.Len()), make([]*Change, m.keys.Len())
	m.leases, m.attached, m.alarms = map[int64]verdict{}, map[int64][]walfile.Key{}, newAlarms(Dialect{})
	if m.base != nil {
		m.alarms.Dialect, m.alarms.minor = m.base.Dialect, walfile.MinorVersion(m.base.Version)
		m.compacted = m.base.Compacted
		for _, raised := range m.base.Alarms {
			m.alarms.raised[raised] = true
		}
		m.walkBase(etcdstore.Span{}, func(kv etcdstore.KeyValue) {
			if kv.Lease != 0 {
				m.attached[kv.Lease] = append(m.attached[kv.Lease], m.keyOf(kv.Key))
			}
		})
	}
	for i := 0; i < len(m.entries) && m.err == nil && !m.bounds.contradiction; i++ {
		m.apply(int32(i))
		if i%4096 == 0 {
			m.err = cmp.Or(m.err, m.ctx.Err())
		}
	}
}

// effect is a put or a deletion of one key that an entry may have made. Its key is 0 for keys that the log never names.
type effect struct {
	key walfile.Key
	// put is nil for a deletion.
	put *walfile.Op
	// reached is yes or maybe: whether the entry took the branch that has it.
	reached verdict
	// guard is the revision that the transaction expects of the key, or Unknown.
	guard   int64
	inRange bool
	// span is the range that a deletion of unnamed keys covers. It is nil at the end of a lease.
	span *etcdstore.Span
}

func (m *machine) apply(entry int32) {
	op := &m.entries[entry].Op
	m.effects = m.effects[:0]
	m.alarms.apply(op)
	accepted, guarded := m.accepts(op, entry), false
	switch {
	case accepted == no:
	case op.Kind == walfile.Compact && op.Number <= m.bounds.low[entry]:
		m.compacted = max(m.compacted, op.Number)
	case op.Kind == walfile.Grant:
		m.leases[op.Number] = accepted
	case op.Kind == walfile.Revoke:
		m.revoke(op.Number, accepted)
	case op.Kind == walfile.Transaction:
		accepted = accepted.and(m.transact(op.Txn, entry))
		guarded = accepted == yes && len(op.Txn.Compares) == 1 && len(op.Txn.Then) == 1 && op.Txn.Then[0].Txn == nil
	default:
		accepted = accepted.and(m.collect(op, yes, entry))
	}
	if m.bounds.wrote[entry] == yes && accepted == maybe {
		accepted = yes
	}
	if accepted == no {
		m.effects = m.effects[:0]
	}
	m.record(entry, accepted, guarded)
}

// accepts is whether etcd lets a request through at all.
func (m *machine) accepts(op *walfile.Op, entry int32) verdict {
	refused, disputed := m.alarms.refuse(op)
	m.disputed = m.disputed || disputed
	switch {
	case disputed && m.base == nil:
		return maybe
	case refused:
		return no
	case int(entry) < m.refusedUntil:
		return maybe
	}
	return yes
}

// transact is collect for a transaction that is a whole entry. Counting may already have shown that
// the entry wrote, and then its compares held, unless it has an else branch.
func (m *machine) transact(txn *walfile.Txn, entry int32) verdict {
	holds := m.allHold(txn)
	if m.bounds.wrote[entry] == yes && holds == maybe && len(txn.Else) == 0 {
		holds = yes
	}
	valid := m.collectAll(txn.Then, holds, entry)
	for i := range txn.Compares {
		c := &txn.Compares[i]
		if !c.ExpectsRevision() {
			continue
		}
		for j := range m.effects {
			if m.effects[j].key == c.Key {
				m.effects[j].guard = c.Number
			}
		}
		if holds == yes && m.base == nil {
			m.pin(c.Key, c.Number)
		}
	}
	return valid.and(m.collectAll(txn.Else, holds.not(), entry))
}

func (m *machine) allHold(txn *walfile.Txn) verdict {
	holds := yes
	for i := range txn.Compares {
		holds = holds.and(m.holds(&txn.Compares[i]))
	}
	return holds
}

func (m *machine) collectAll(ops []walfile.Op, reached verdict, entry int32) verdict {
	valid := yes
	for i := 0; i < len(ops) && reached != no; i++ {
		valid = valid.and(m.collect(&ops[i], reached, entry))
	}
	return valid
}

// collect adds an operation's effects, and says whether it is valid. An invalid operation fails its
// whole entry. No state is changed yet, as etcd judges all of a transaction by the state before it.
func (m *machine) collect(op *walfile.Op, reached verdict, entry int32) verdict {
	valid := yes
	switch op.Kind {
	case walfile.Transaction:
		holds := m.allHold(op.Txn)
		return m.collectAll(op.Txn.Then, reached.and(holds), entry).and(m.collectAll(op.Txn.Else, reached.and(holds.not()), entry))
	case walfile.ReadAt:
		if valid = maybe; m.base != nil {
			valid = certainly(op.Number >= m.compacted && op.Number <= m.bounds.low[entry])
		}
	case walfile.Put:
		if valid = m.leaseExists(op.Number); op.KeepValue || op.KeepLease {
			valid = valid.and(m.exists(op.Key))
		}
		m.effects = append(m.effects, effect{key: op.Key, put: op, reached: reached, guard: Unknown})
	case walfile.Delete:
		if op.End == 0 {
			m.effects = append(m.effects, effect{key: op.Key, reached: reached, guard: Unknown})
			break
		}
		m.deleteAll(m.keysIn(op.Key, op.End), func(walfile.Key) verdict { return reached })
		if m.base == nil {
			m.effects = append(m.effects, effect{guard: Unknown, span: new(m.keys.Span(op.Key, op.End))})
		}
	}
	failsEntry := reached.and(valid.not())
	return failsEntry.not()
}

// deleteAll adds deletions in the order of their keys, as etcd makes them.
func (m *machine) deleteAll(keys []walfile.Key, reached func(walfile.Key) verdict) {
	slices.SortFunc(keys, func(a, b walfile.Key) int { return cmp.Compare(m.keys.Name(a), m.keys.Name(b)) })
	for _, key := range slices.Compact(keys) {
		if reached := reached(key); reached != no {
			m.effects = append(m.effects, effect{key: key, reached: reached, guard: Unknown, inRange: true})
		}
	}
}

func (m *machine) leaseExists(lease int64) verdict {
	exists, inLog := m.leases[lease]
	switch {
	case lease == 0:
		return yes
	case inLog || m.base == nil:
		return exists
	}
	_, inBase := m.base.Leases[lease]
	return certainly(inBase)
}

// anyLease stands in attached for a lease that is not known. Revoking any lease may delete its keys.
const anyLease = 0

func (m *machine) revoke(lease int64, accepted verdict) {
	if m.leaseExists(lease) == no {
		return
	}
	_, grantedInLog := m.leases[lease]
	m.deleteAll(slices.Concat(m.attached[lease], m.attached[anyLease]), func(key walfile.Key) verdict {
		return m.every(key, func(state *Change) verdict {
			if state.vague {
				return maybe
			}
			return certainly(!state.Deleted && state.Lease == lease)
		})
	})
	if m.base == nil && !grantedInLog {
		m.effects = append(m.effects, effect{guard: Unknown})
	}
	if m.leases[lease] = accepted.not(); accepted == yes {
		delete(m.attached, lease)
	}
}
