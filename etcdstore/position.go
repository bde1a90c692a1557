package etcdstore

import (
	"context"
	"encoding/binary"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// Position ties a revision to the raft log: etcd was at Revision once it had applied the entry at Index.
// What is not known is 0.
type Position struct {
	Revision    int64
	Index, Term uint64
	ClusterID   uint64
}

// Position is the file's newest revision. A database does not record its cluster.
func (f *File) Position(ctx context.Context) (Position, error) {
	newest, err := f.View(ctx, 0)
	if err != nil {
		return Position{}, err
	}
	return Position{Revision: newest.Revision(), Index: f.meta.index, Term: f.meta.term}, nil
}

// Position asks one member. etcd does not read a status's index and revision at the same moment, so Index is set
// only if the revision stays the same from the status before to the status after. On a busy cluster it may be 0.
func (l *Live) Position(ctx context.Context) (position Position, _ error) {
	const attempts = 8
	m := l.member()
	if m.kine {
		newest, err := m.ping(ctx, 0)
		return Position{Revision: newest}, err
	}
	var before int64
	for range attempts {
		member, err := m.status(ctx)
		if err != nil {
			return Position{}, err
		}
		revision := member.Header.Revision
		if position.Index != 0 && revision == before {
			return position, nil
		}
		position = Position{Revision: revision, Term: member.RaftTerm, ClusterID: member.Header.ClusterId}
		if revision == before && member.RaftIndex == member.RaftAppliedIndex {
			position.Index = member.RaftAppliedIndex
		}
		before = revision
	}
	position.Index = 0
	return position, nil
}

// fileMeta is what a database's "meta" bucket says.
type fileMeta struct {
	compacted   int64
	index, term uint64
	version     string
}

func readMeta(db *boltfile.DB) (meta fileMeta, err error) {
	_, err = db.Walk("meta", func(key, value []byte) error {
		switch name := string(key); {
		case name == "storageVersion":
			meta.version = string(value)
		case len(value) < 8:
		// A compaction that was only scheduled has already removed some rows.
		case isCompactionMark(key):
			meta.compacted = max(meta.compacted, revisionOf(value))
		case name == "consistent_index":
			meta.index = binary.BigEndian.Uint64(value)
		case name == "term":
			meta.term = binary.BigEndian.Uint64(value)
		}
		return nil
	})
	return meta, err
}

func isCompactionMark(key []byte) bool {
	return string(key) == "scheduledCompactRev" || string(key) == "finishedCompactRev"
}
