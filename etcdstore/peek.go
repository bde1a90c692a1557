package etcdstore

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// Outline is the range of revisions in a database, as read from a few of its pages.
type Outline struct {
	Oldest int64
	Newest Position
}

// Peek outlines a bare database file. It checks nothing but the pages that it reads.
func Peek(path string) (outline Outline, _ error) {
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
		if err = cmp.Or(metaErr, lastErr); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		outline.Oldest = max(meta.compacted, 1)
		outline.Newest = Position{Revision: max(revisionOf(last), outline.Oldest), Index: meta.index, Term: meta.term}
		return nil
	})
	return outline, errors.Join(err, mapped.unmap())
}

// PeekMembers lists the members that a bare database file records, and the last raft entry that it has applied. Its member may be
// running: few pages are read, and seldom written. One that etcd 3.4 has restored also lists the members from before.
func PeekMembers(path string) (members []Member, applied uint64, _ error) {
	mapped, err := mapEvenIfInUse(path, path)
	if err != nil {
		return nil, 0, err
	}
	err = CatchFault(func() error {
		db, err := boltfile.Open(mapped.data)
		if err != nil {
			return err
		}
		meta, err := readMeta(db)
		if err != nil {
			return err
		}
		applied = meta.index
		_, err = db.Walk("members", func(_, value []byte) error {
			member, err := parseMember(value)
			members = append(members, member)
			return err
		})
		return err
	})
	return members, applied, errors.Join(err, mapped.unmap())
}
