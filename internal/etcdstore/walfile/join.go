package walfile

import (
	"cmp"
	"slices"
)

// Mark is the place of an entry in the raft log.
type Mark struct{ Term, Index uint64 }

// Compare orders the ends of logs as a raft election does.
func (m Mark) Compare(other Mark) int {
	return cmp.Or(cmp.Compare(m.Term, other.Term), cmp.Compare(m.Index, other.Index))
}

// Segment is a run of committed entries with none missing.
type Segment struct {
	// First is the raft index of Entries[0].
	First uint64
	// Entries are those that etcd was asked to apply. Whether one changed anything is not recorded.
	Entries []Entry
	// Restored means that the log began when a snapshot was restored, so that the cluster was not empty at index 1.
	Restored bool
}

// Last is the index of the last entry.
func (s *Segment) Last() uint64 { return s.First + uint64(len(s.Entries)) - 1 }

// Count is how many entries are of a kind.
func (s *Segment) Count(kind Kind) (count int) {
	for i := range s.Entries {
		if s.Entries[i].Kind == kind {
			count++
		}
	}
	return count
}

// HasEntries reports whether any entry could be read.
func (l *Log) HasEntries() bool { return len(l.runs) > 0 }

// End is the log's last entry, committed or not, or else a leader's snapshot that goes further.
func (l *Log) End() (end Mark) {
	if l.HasEntries() {
		last := l.runs[len(l.runs)-1]
		end = Mark{last.at(last.next() - 1).Term, last.next() - 1}
	}
	for _, snapshot := range l.Snapshots {
		if snapshot.Index > end.Index {
			end = snapshot.Mark
		}
	}
	return end
}

// CommitThrough takes an entry that is known to have been applied. That is needed because a member records an entry's commit
// only when it writes the next entry. A Term of 0 means that this very member applied it.
func (l *Log) CommitThrough(applied Mark) {
	for i, r := range l.runs {
		// Without its term, an entry just before damage may be one that the lost records replaced.
		unreplaced := i == len(l.runs)-1 && !l.endsDamaged
		if r.has(applied.Index) && (r.at(applied.Index).Term == applied.Term || (applied.Term == 0 && unreplaced)) {
			r.commitThrough(applied.Index)
		}
	}
}

// CommitTail commits the last entries of the log that is furthest ahead, as its member would if it were elected.
// Any other log's last entries are either the same ones, or ones that raft has discarded.
func CommitTail(logs ...*Log) {
	furthest := slices.MaxFunc(logs, func(a, b *Log) int { return a.End().Compare(b.End()) })
	furthest.CommitThrough(furthest.End())
}

// Relation is what two logs show of each other.
type Relation int

const (
	// Unrelated logs have no request in common, and do not contradict each other.
	Unrelated Relation = iota
	// Same means that they are copies of one raft log: they hold the same request at the same index.
	Same
	// Forked means that they cannot be. A restore or a forced new cluster keeps the cluster's ID, and uses indexes again.
	Forked
)

// RelationTo compares the log with another. One that goes on through a forced new cluster which this log lacks is Forked.
func (l *Log) RelationTo(other *Log) Relation {
	if l.ClusterID != 0 && other.ClusterID != 0 && l.ClusterID != other.ClusterID {
		return Forked
	}
	relation := Unrelated
	for _, theirs := range other.runs {
		for _, ours := range l.runs {
			for index := max(ours.first, theirs.first); ours.has(index) && theirs.has(index); index++ {
				a, b := ours.at(index), theirs.at(index)
				switch equal := a.Term == b.Term && a.ID == b.ID && a.Kind == b.Kind; {
				case equal && a.ID != 0:
					relation = Same
				case equal:
				case a.Term == b.Term, a.isForced(), b.isForced(), ours.isCommitted(index) && theirs.isCommitted(index):
					return Forked
				}
			}
		}
		for index := max(l.End().Index+1, theirs.first); theirs.has(index); index++ {
			if theirs.at(index).isForced() {
				return Forked
			}
		}
	}
	return relation
}

// Join gives the committed entries of copies of one log, in order. Each copy fills the others' holes.
func Join(logs ...*Log) (segments []*Segment) {
	var runs []*run
	restored := false
	for _, l := range logs {
		runs = append(runs, l.runs...)
		restored = restored || l.restored
	}
	commitByTerm(runs)
	slices.SortStableFunc(runs, func(a, b *run) int { return cmp.Compare(a.first, b.first) })
	var open *Segment
	for _, r := range runs {
		entries := slices.Clip(r.entries[:r.committed])
		switch {
		case len(entries) == 0:
		case open == nil || r.first > open.Last()+1:
			open = &Segment{First: r.first, Entries: entries, Restored: restored}
			segments = append(segments, open)
		case r.isCommitted(open.Last() + 1):
			open.Entries = append(open.Entries, entries[open.Last()+1-r.first:]...)
		}
	}
	return segments
}

// commitByTerm uses the fact that a term has one leader, whose log only grows. So an entry is committed if a later one of its term is.
func commitByTerm(runs []*run) {
	lastCommitted := map[uint64]uint64{}
	for _, r := range runs {
		for i := range r.committed {
			if term := r.entries[i].Term; i == r.committed-1 || r.entries[i+1].Term != term {
				lastCommitted[term] = max(lastCommitted[term], r.first+uint64(i))
			}
		}
	}
	for _, r := range runs {
		for index := r.first + uint64(r.committed); r.has(index); index++ {
			if index <= lastCommitted[r.at(index).Term] {
				r.commitThrough(index)
			}
		}
	}
}

// ReleaseEntries lets go of the entries, which take more memory than what is made of them. Only the exported fields stay valid.
func (l *Log) ReleaseEntries() { l.runs, l.Overwrites = nil, nil }
