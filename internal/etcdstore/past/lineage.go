package past

import "math"

// Nothing in a backup or a WAL names its history: a restore or a clone keeps every UID, may keep the cluster's ID, and uses
// revisions and raft indexes again. But histories only ever fork, and never join. So two records that hold one and the same
// write share all that came before it. comparison.go finds such writes, and judge.go says which records are compared.

// unbounded is later than any revision.
const unbounded = math.MaxInt64

// lineage is how far one record is proved to be from the head's history. Proof spreads along the links between records.
type lineage struct {
	// proved is the revision up to which it is, or 0.
	proved int64
	links  []link
}

// link leads to a record that has the same history up to a revision.
type link struct {
	to     *lineage
	shared int64
	// follows means that the other record starts there, and is what the cluster did next.
	follows bool
}

// ownLineage is that of the record which says what "this cluster" means.
func ownLineage() *lineage { return &lineage{proved: unbounded} }

func (l *lineage) covers(revision int64) bool { return revision <= max(l.proved, 1) }

// share records that two records have one history up to a revision.
func (l *lineage) share(other *lineage, revision int64) {
	if revision == 0 || l == other {
		return
	}
	l.links = append(l.links, link{to: other, shared: revision})
	other.links = append(other.links, link{to: l, shared: revision})
	l.spread()
	other.spread()
}

// leadTo records that another record carries on where this one ends.
func (l *lineage) leadTo(next *lineage, end int64) {
	l.links = append(l.links, link{to: next, shared: end, follows: true})
	l.spread()
}

func (l *lineage) spread() {
	for queue := []*lineage{l}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for _, link := range from.links {
			proved := min(from.proved, link.shared)
			if link.follows && proved == link.shared {
				proved = unbounded
			}
			if proved > link.to.proved {
				link.to.proved = proved
				queue = append(queue, link.to)
			}
		}
	}
}
