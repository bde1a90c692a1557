package past

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

func (s *salvage) doubtf(format string, args ...any) {
	s.Doubts = append(s.Doubts, fmt.Sprintf(format, args...))
}

// addDoubts says why a result is not exact. It is exact only if it is a whole state, and that state comes after the last
// entry of so many voters that every majority, and so every acknowledged write, has one of them.
func (s *salvage) addDoubts(r *Reconstruction) {
	if s.own == nil {
		s.doubtArchive(r)
		return
	}
	own := s.ownLogs()
	for _, l := range own {
		s.MissingEntries += l.missing
		if l.v2Writes > 0 {
			s.doubtf("the WAL has %s to etcd's v2 store, which no snapshot can hold", amount.Count(l.v2Writes, "write"))
		} else if hasV2Keys(s.own.Path) {
			s.doubtf("the member has keys in etcd's v2 store, which no snapshot can hold")
		}
		if l.disputed {
			s.doubtf("the WAL leaves open whether etcd applied some requests, as its releases differ under an alarm and in a forced new cluster; they are kept")
		}
	}
	switch {
	case s.Fragment:
		s.doubtf("no whole database or backup leads up to the WAL, so keys that nothing here names are missing, and cannot be listed")
	case s.MissingEntries > 0 && !r.Exact:
		s.doubtf("the WAL lacks %d of its entries, each of which may have been a write", s.MissingEntries)
	case !r.Exact && len(s.Doubts) == 0:
		s.doubtf("the WAL does not reach back to any whole database or backup, so the writes between them are missing")
	}
	if r.doubt != nil {
		s.doubtf("%v", r.doubt)
	}
	s.doubtTheEnd(r, own)
}

func (s *salvage) doubtArchive(r *Reconstruction) {
	if !r.Exact {
		s.doubtf("the archive has lost a file that revision %d needs, so keys may be missing or out of date", r.Revision())
	}
	if r.doubt != nil {
		s.doubtf("%v", r.doubt)
	}
	s.doubtf("the archive ends at %s, and any write since is missing", s.recordings[0].Reel().Time().Format(time.RFC3339))
}

// ownLogs are those that are proved to be this cluster's to their ends.
func (s *salvage) ownLogs() (logs []*raftLog) {
	for _, folder := range s.logs {
		if l := folder.raft; l != nil && l.lineage.covers(unbounded) && !slices.Contains(logs, l) {
			logs = append(logs, l)
		}
	}
	return logs
}

func (s *salvage) doubtTheEnd(r *Reconstruction, own []*raftLog) {
	if len(own) == 0 {
		s.doubtf("there is no WAL, so the writes after the database was last flushed are missing")
		return
	}
	l := slices.MaxFunc(own, func(a, b *raftLog) int { return a.end().Compare(b.end()) })
	reached := l.placed
	if r.Exact {
		// Changes whose revisions were only guessed may have been passed over for a backup's.
		reached = l.replayed
	}
	for _, d := range s.databases {
		if s.logOf(d) == l && d.admitted && !d.leftOut && d.newest.Revision <= r.Revision() {
			reached = max(reached, d.newest.Index)
		}
	}
	if end := l.end().Index; reached < end {
		s.doubtf("it reaches raft entry %d, and the members had got to %d", reached, end)
	}
	if l.voters == nil || l.committedVoters == nil {
		s.doubtf("nothing tells how many members the cluster had, so another may have later writes")
		return
	}
	for _, voters := range [][]uint64{l.voters, l.committedVoters} {
		whole := s.votersWithWholeEnd(own, voters)
		switch needed := witnessesNeeded(len(voters)); {
		case whole >= needed:
			continue
		case len(voters) == 1:
			s.doubtf("the end of the WAL is damaged or missing, and may have held acknowledged writes")
		default:
			s.doubtf("it has the whole WAL of %d of %d members, and takes %d to be sure of every acknowledged write: give another member's folder with --from", whole, len(voters), needed)
		}
		return
	}
}

func (l *raftLog) end() (end walfile.Mark) {
	for _, folder := range l.folders {
		if folder.end.Compare(end) > 0 {
			end = folder.end
		}
	}
	return end
}

// votersWithWholeEnd counts the voters whose WAL is known up to the last entry that they took.
func (s *salvage) votersWithWholeEnd(logs []*raftLog, voters []uint64) int {
	whole := map[uint64]bool{}
	for _, l := range logs {
		for _, folder := range l.folders {
			furthest := folder.Commit
			if d := s.memberOf(folder); d != nil {
				furthest = max(furthest, d.newest.Index)
			}
			if folder.EndsWhole && folder.end.Index >= furthest && slices.Contains(voters, folder.MemberID) {
				whole[folder.MemberID] = true
			}
		}
	}
	return len(whole)
}
