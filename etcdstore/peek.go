package etcdstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/internal/boltfile"
)

// Outline is the range of revisions in a database, as read from a few of its pages.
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
		if err = cmp.Or(metaErr, lastErr, IgnoreStop(err)); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		outline.Oldest = max(meta.compacted, 1)
		outline.Newest = Position{Revision: max(revisionOf(last), outline.Oldest), Index: meta.index, Term: meta.term}
		return nil
	})
	return outline, errors.Join(err, mapped.unmap())
}
