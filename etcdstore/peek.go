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
