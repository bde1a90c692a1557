package walfile

import "slices"

// Entry is one entry of the raft log.
type Entry struct {
	Op
	Term uint64
}

// Segment is a run of entries with none missing.
type Segment struct {
	// First is the raft index of Entries[0].
	First uint64
	// Entries are committed. etcd was asked to apply each; whether one changed anything is not recorded.
	Entries []Entry
	// Restored means that the log began when a snapshot was restored, so that the cluster was not empty at index 1.
	Restored bool

	// pending follow Entries, and were not known to be committed when the log ended.
	pending []Entry
	// beforeDamage holds those entries instead if the log ends in damage, as the lost records may have replaced them.
	beforeDamage []Entry
}

// Last is the index of the last committed entry.
func (s *Segment) Last() uint64 { return s.First + uint64(len(s.Entries)) - 1 }

// CommitThrough adds the pending entries up to an index that is known to have been applied. That is needed because a member records
// an entry's commit only when it writes the next entry. term is the term of the entry at index, or 0 if this very member applied it.
func (s *Segment) CommitThrough(index, term uint64) {
	if index <= s.Last() || index-s.Last() > uint64(len(s.pending)) {
		return
	}
	if n := index - s.Last(); term == 0 || s.pending[n-1].Term == term {
		s.Entries, s.pending = append(s.Entries, s.pending[:n]...), s.pending[n:]
	}
}

// CommitAll adds every entry that was written whole, as the member would if it were elected.
func (s *Segment) CommitAll() {
	s.Entries, s.pending, s.beforeDamage = slices.Concat(s.Entries, s.pending, s.beforeDamage), nil, nil
}

// assembler applies raft's rules to a log's records. An entry past the commit index may be replaced by a
// later one, so wherever records may be missing, such entries are dropped.
type assembler struct {
	done     []*Segment
	first    uint64
	entries  []Entry
	restored bool
	// committed is how many of entries are known to be committed.
	committed int
	// damaged is set from a lost record until the next entry.
	damaged bool
}

func (a *assembler) next() uint64 { return a.first + uint64(len(a.entries)) }

func (a *assembler) add(index uint64, entry Entry) {
	// Within one term the log only grows, so nothing that was lost can have replaced an entry.
	unbroken := !a.damaged || (index == a.next() && len(a.entries) > 0 && a.entries[len(a.entries)-1].Term == entry.Term)
	if !unbroken || len(a.entries) == 0 || index > a.next() || index < a.first+uint64(a.committed) {
		a.entries = a.entries[:a.committed]
		if len(a.entries) == 0 || index != a.next() {
			a.cut()
			a.first = index
		}
	}
	a.entries, a.damaged = append(a.entries[:index-a.first], entry), false
}

func (a *assembler) commit(index uint64) {
	// A commit index past the last entry comes with a leader's snapshot, and says nothing of the entries here.
	if !a.damaged && index >= a.first && index < a.next() {
		a.committed = max(a.committed, int(index-a.first)+1)
	}
}

func (a *assembler) snapshot(index, term uint64) {
	// Term 1 is the one in which the first members are added. Only a restore takes a snapshot in it.
	a.restored = a.restored || term == 1
	if index >= a.first+uint64(a.committed) && (index >= a.next() || a.entries[index-a.first].Term != term) {
		a.entries = a.entries[:a.committed]
	}
}

func (a *assembler) cut() {
	if a.committed > 0 {
		a.done = append(a.done, &Segment{First: a.first, Entries: a.entries[:a.committed], pending: a.entries[a.committed:], Restored: a.restored})
	}
	a.entries, a.committed = a.entries[len(a.entries):], 0
}

func (a *assembler) finish() []*Segment {
	anyCommitted := a.committed > 0
	if a.cut(); a.damaged && anyCommitted {
		last := a.done[len(a.done)-1]
		last.pending, last.beforeDamage = nil, last.pending
	}
	return a.done
}
