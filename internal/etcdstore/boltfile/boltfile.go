// Package boltfile reads a bbolt database from a byte slice.
//
// bbolt itself trusts its pages: on a damaged one it panics, faults or loops. The files read here
// are often damaged, so this reader checks every offset and visits each page at most once.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
)

const (
	magic         = 0xED0CDAED
	formatVersion = 2
	headerSize    = 16
	elementSize   = 16
	metaSize      = 64
	bucketSize    = 16
	minPageSize   = 1 << 10
	maxPageSize   = 1 << 16
	maxDepth      = 64

	branchFlag = 0x01
	leafFlag   = 0x02
)

var le = binary.LittleEndian

var (
	// ErrNotBolt means that neither meta page is there.
	ErrNotBolt = errors.New("not a bbolt database")
	// ErrNoBucket means that the database has no bucket of that name.
	ErrNoBucket = errors.New("no such bucket")
)

// PageError is a page that is not what the page above it says.
type PageError struct {
	Page    uint64
	Problem string
}

func (e *PageError) Error() string { return fmt.Sprintf("page %d %s", e.Page, e.Problem) }

// DB is a database as its newest intact meta page describes it.
type DB struct {
	data     []byte
	PageSize int
	// Pages is how many pages the file should have.
	Pages uint64
	// BadMeta is set if one of the two meta pages is damaged. The other may be a transaction behind.
	BadMeta              bool
	root, freelist, txid uint64
}

// Open reads the meta pages. It does not check that data is as long as they say.
func Open(data []byte) (*DB, error) {
	first := readMeta(data, 0)
	var second *DB
	for size := minPageSize; size <= maxPageSize && second == nil; size *= 2 {
		if m := readMeta(data, size); m != nil && m.PageSize == size {
			second = m
		}
	}
	newest := first
	if first == nil || (second != nil && second.txid > first.txid) {
		newest = second
	}
	if newest == nil {
		return nil, ErrNotBolt
	}
	newest.BadMeta = first == nil || second == nil
	return newest, nil
}

func readMeta(data []byte, offset int) *DB {
	if len(data) < offset+headerSize+metaSize {
		return nil
	}
	m := data[offset+headerSize:][:metaSize]
	sum := fnv.New64a()
	_, _ = sum.Write(m[:metaSize-8])
	if le.Uint32(m) != magic || le.Uint32(m[4:]) != formatVersion || le.Uint64(m[56:]) != sum.Sum64() {
		return nil
	}
	db := &DB{data: data, PageSize: int(le.Uint32(m[8:])), root: le.Uint64(m[16:]), freelist: le.Uint64(m[32:]), Pages: le.Uint64(m[40:]), txid: le.Uint64(m[48:])}
	if db.PageSize < minPageSize || db.PageSize > maxPageSize || db.Pages > 1<<40 {
		return nil
	}
	return db
}

// Size is how long the file should be.
func (db *DB) Size() int64 { return int64(db.Pages) * int64(db.PageSize) }

// Walk visits a top-level bucket's rows in order, and returns the bytes of the pages that hold them.
func (db *DB) Walk(bucket string, visit func(key, value []byte) error) (int64, error) {
	root, inline, err := db.bucket(bucket)
	switch {
	case err != nil:
		return 0, err
	case root != 0:
		return db.walkTree(root, visit)
	}
	return 0, inline.Rows(visit)
}

// LastKey is the highest key of a top-level bucket, or nil if that is empty.
func (db *DB) LastKey(bucket string) (last []byte, _ error) {
	id, page, err := db.bucket(bucket)
	for depth := 0; err == nil && id != 0; depth++ {
		if depth > maxDepth {
			return nil, &PageError{id, "is part of a loop"}
		}
		if page, err = ReadPage(db.data, db.PageSize, id); err != nil || page.IsLeaf() {
			break
		}
		err = page.Children(func(_ []byte, child uint64) error {
			id = child
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	err = page.Rows(func(key, _ []byte) error {
		last = key
		return nil
	})
	return last, err
}

// bucket gives a bucket's root or, if that is 0, its only page: a small bucket is stored inside its parent's row.
func (db *DB) bucket(name string) (root uint64, inline Page, _ error) {
	var header []byte
	_, err := db.walkTree(db.root, func(key, value []byte) error {
		if string(key) == name {
			header = value
		}
		return nil
	})
	switch {
	case err != nil:
		return 0, inline, err
	case header == nil:
		return 0, inline, fmt.Errorf("%w: %s", ErrNoBucket, name)
	case len(header) >= bucketSize && le.Uint64(header) != 0:
		return le.Uint64(header), inline, nil
	case len(header) < bucketSize+headerSize:
		return 0, inline, &PageError{db.root, "holds a damaged bucket"}
	}
	return 0, Page{ID: db.root, data: header[bucketSize:]}, nil
}

func (db *DB) walkTree(root uint64, visit func(key, value []byte) error) (int64, error) {
	seen := make([]bool, len(db.data)/db.PageSize)
	var used int64
	var previous []byte
	var descend func(id uint64, depth int) error
	descend = func(id uint64, depth int) error {
		page, err := ReadPage(db.data, db.PageSize, id)
		if err != nil {
			return err
		}
		if seen[id] || depth > maxDepth {
			return &PageError{id, "is part of a loop"}
		}
		seen[id] = true
		used += int64(len(page.data))
		if !page.IsLeaf() {
			return page.Children(func(_ []byte, child uint64) error { return descend(child, depth+1) })
		}
		if page.count() == 0 && depth > 0 {
			return &PageError{id, "is empty"}
		}
		return page.Rows(func(key, value []byte) error {
			if previous != nil && bytes.Compare(key, previous) <= 0 {
				return &PageError{id, "has rows out of order"}
			}
			previous = key
			return visit(key, value)
		})
	}
	err := descend(root, 0)
	return used, err
}
