package replay

import (
	"github.com/google/btree"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// RangeDeletion is a request to delete a range, in a log that has no base. It also took any key there that the log never names.
type RangeDeletion struct {
	etcdstore.Span
	// Revision is an estimate unless it equals Earliest and Latest.
	Revision, Earliest, Latest int64

	entry int32
}

// keysIn are the keys of a range that may exist, as far as the log or the base names them. One may come twice.
func (m *machine) keysIn(from, end walfile.Key) (keys []walfile.Key) {
	span := m.keys.Span(from, end)
	m.walkBase(span, func(kv etcdstore.KeyValue) { keys = append(keys, m.keyOf(kv.Key)) })
	// An earlier operation of the same request may have put one.
	for _, e := range m.effects {
		if e.put != nil && span.Contains(m.keys.Name(e.key)) {
			keys = append(keys, e.key)
		}
	}
	if m.mayExist == nil {
		m.indexKeys()
	}
	m.mayExist.AscendGreaterOrEqual(from, func(key walfile.Key) bool {
		if !span.Contains(m.keys.Name(key)) {
			return false
		}
		keys = append(keys, key)
		return true
	})
	return keys
}

// indexKeys waits for the first range, as the API server never sends one.
func (m *machine) indexKeys() {
	const degree = 32
	m.mayExist = btree.NewG(degree, func(a, b walfile.Key) bool { return m.keys.Name(a) < m.keys.Name(b) })
	for key := walfile.Key(1); int(key) < len(m.last); key++ {
		if m.last[key] != 0 || m.base == nil {
			m.reindex(key)
		}
	}
}

// reindex must follow each change to a key.
func (m *machine) reindex(key walfile.Key) {
	switch {
	case m.mayExist == nil:
	case m.exists(key) == no:
		m.mayExist.Delete(key)
	default:
		m.mayExist.ReplaceOrInsert(key)
	}
}
