package etcdstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/internal/boltfile"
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

// Position asks one member. A status does not read the index and the revision at one moment,
// so the Index is given only if the member can be caught between two entries.
func (l *Live) Position(ctx context.Context) (position Position, _ error) {
	const attempts = 8
	m := l.member()
	if m.kine {
		newest, err := m.touch(ctx, 0)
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

// Outline is what a few pages tell of a database.
type Outline struct {
	Oldest int64
	Newest Position
	// First are its oldest records, which tell one cluster from another.
	First []Event
}

// Peek outlines a bare database file. It checks nothing but the pages that it reads.
func Peek(path string) (outline Outline, _ error) {
	const firstRecords = 16
	mapped, err := mapFile(path, path)
	if err != nil {
		return outline, err
	}
	err = mapped.read(func() error {
		db, err := boltfile.Open(mapped.data)
		if err != nil {
			return ErrNotSnapshot
		}
		meta, metaErr := readMeta(db)
		last, lastErr := db.LastKey("key")
		_, err = db.Walk("key", func(key, row []byte) error {
			e, err := parseRow(key, bytes.Clone(row))
			if err == nil && e.Key != "" {
				if outline.First = append(outline.First, e); len(outline.First) == firstRecords {
					return ErrStop
				}
			}
			return err
		})
		if err = cmp.Or(metaErr, lastErr, unlessStopped(err)); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		outline.Oldest = max(meta.compacted, 1)
		outline.Newest = Position{Revision: max(revisionOf(last), outline.Oldest), Index: meta.index, Term: meta.term}
		return nil
	})
	return outline, errors.Join(err, mapped.unmap())
}
