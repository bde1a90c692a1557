package walfile

import "slices"

// Entry is one entry of the raft log.
type Entry struct {
	Op
	Term uint64
	// ID is the one that a member gave the request, from its own ID and its clock. It is 0 for an entry that raft made.
	ID uint64
}

// isForced reports whether --force-new-cluster made the entry. Only it and the start of a cluster change members unasked.
func (e *Entry) isForced() bool {
	return (e.Kind == RemoveMember || e.Kind == AddVoter) && e.ID == 0 && e.Term > 1
}

// Overwrite is a run of entries that were not known to be committed, and that later ones replaced.
type Overwrite struct {
	First   uint64
	Entries []Entry
	// Forced means that --force-new-cluster replaced them, and not a leader. The member may then have applied some.
	Forced bool
}

// run is entries of one log with none missing.
type run struct {
	first   uint64
	entries []Entry
	// committed is how many of them are known to be committed. A later leader may have replaced the others.
	committed int
}

func (r *run) next() uint64 { return r.first + uint64(len(r.entries)) }

func (r *run) has(index uint64) bool { return r.first <= index && index < r.next() }

func (r *run) at(index uint64) *Entry { return &r.entries[index-r.first] }

func (r *run) isCommitted(index uint64) bool { return index < r.first+uint64(r.committed) }

func (r *run) commitThrough(index uint64) { r.committed = max(r.committed, int(index-r.first)+1) }

// assembler applies raft's rules to a log's records.
type assembler struct {
	run
	done       []*run
	overwrites []Overwrite
	restored   bool
	// damaged is set from a lost record until the next entry.
	damaged bool
}

func (a *assembler) add(index uint64, entry Entry) {
	switch {
	case a.isCommitted(index):
		a.entries = a.entries[:a.committed]
		a.cut()
	case index > a.next():
		a.cut()
	case index < a.next():
		kept := index - a.first
		a.overwrites = append(a.overwrites, Overwrite{First: index, Entries: slices.Clone(a.entries[kept:]), Forced: entry.isForced()})
		a.entries = a.entries[:kept]
	}
	// Within one term the log only grows. Across terms, the lost records may have replaced what was not committed.
	if a.damaged && len(a.entries) > a.committed && a.entries[len(a.entries)-1].Term != entry.Term {
		a.cut()
	}
	if len(a.entries) == 0 {
		a.first = index
	}
	a.entries = append(a.entries, entry)
	a.damaged = false
}

func (a *assembler) commit(index uint64) {
	// A commit index past the last entry comes with a leader's snapshot, and says nothing of the entries here.
	if !a.damaged && a.has(index) {
		a.commitThrough(index)
	}
}

func (a *assembler) snapshot(index, term uint64) {
	// Term 1 is the one in which the first members are added. Only a restore takes a snapshot in it.
	a.restored = a.restored || term == 1
	if !a.isCommitted(index) && (!a.has(index) || a.at(index).Term != term) {
		a.entries = a.entries[:a.committed]
	}
}

func (a *assembler) cut() {
	if len(a.entries) > 0 {
		a.done = append(a.done, &run{a.first, slices.Clip(a.entries), a.committed})
	}
	a.run = run{entries: a.entries[len(a.entries):]}
}
