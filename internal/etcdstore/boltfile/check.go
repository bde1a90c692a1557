package boltfile

import (
	"bytes"
	"context"
	"math"
)

const (
	freelistFlag = 0x10
	// bucketRowFlag marks a row whose value is a bucket.
	bucketRowFlag = 0x01
	// noFreelist is what etcd writes: it finds the free pages anew on each start.
	noFreelist = math.MaxUint64
)

// Check finds in every bucket what bbolt's own check finds, but never panics: pages that are damaged,
// used twice, both used and free or neither, and keys out of order.
func (db *DB) Check(ctx context.Context) error {
	if int64(len(db.data)) < db.Size() || db.Pages < 2 {
		return &PageError{db.Pages, "lies beyond the end of the file"}
	}
	c := &checker{DB: db, ctx: ctx, taken: make([]bool, db.Pages)}
	c.taken[0], c.taken[1] = true, true
	if err := c.tree(db.root, nil, nil, 0, true); err != nil || db.freelist == noFreelist {
		return err
	}
	if err := c.freePages(); err != nil {
		return err
	}
	for id, taken := range c.taken {
		if !taken {
			return &PageError{uint64(id), "is neither in use nor free"}
		}
	}
	return nil
}

type checker struct {
	*DB
	ctx   context.Context
	taken []bool
}

func (c *checker) take(first, pages uint64) error {
	if first >= c.Pages || pages > c.Pages-first {
		return &PageError{first, "lies beyond the last page"}
	}
	for id := first; id < first+pages; id++ {
		if c.taken[id] {
			return &PageError{id, "is used twice, or is both in use and free"}
		}
		c.taken[id] = true
	}
	return nil
}

// tree checks the pages from id down, whose keys must be at least low and below high. The top tree holds only buckets.
func (c *checker) tree(id uint64, low, high []byte, depth int, top bool) error {
	page, err := ReadPage(c.data, c.PageSize, id)
	if err == nil {
		err = c.take(id, uint64(len(page.data)/c.PageSize))
	}
	if err != nil {
		return err
	}
	return c.page(page, low, high, depth, top)
}

func (c *checker) page(page Page, low, high []byte, depth int, top bool) error {
	if depth > maxDepth {
		return &PageError{page.ID, "is nested too deeply"}
	}
	var previous []byte
	inOrder := func(key []byte) error {
		if bytes.Compare(key, low) < 0 || (previous != nil && bytes.Compare(key, previous) <= 0) || (high != nil && bytes.Compare(key, high) >= 0) {
			return &PageError{page.ID, "has keys out of order"}
		}
		previous = key
		return c.ctx.Err()
	}
	if page.IsLeaf() {
		return page.elements(func(element []byte) error {
			key, value, ok := leafRow(element)
			isBucket := le.Uint32(element)&bucketRowFlag != 0
			if !ok || (top && !isBucket) {
				return &PageError{page.ID, "has a damaged row"}
			}
			if err := inOrder(key); err != nil || !isBucket {
				return err
			}
			return c.nested(page.ID, value, depth+1)
		})
	}
	var keys [][]byte
	var children []uint64
	err := page.Children(func(key []byte, child uint64) error {
		keys, children = append(keys, key), append(children, child)
		return inOrder(key)
	})
	keys = append(keys, high)
	for i := 0; err == nil && i < len(children); i++ {
		err = c.tree(children[i], keys[i], keys[i+1], depth+1, top)
	}
	return err
}

func (c *checker) nested(parent uint64, header []byte, depth int) error {
	if len(header) >= bucketSize && le.Uint64(header) != 0 {
		return c.tree(le.Uint64(header), nil, nil, depth, false)
	}
	if len(header) < bucketSize+headerSize || !(Page{data: header[bucketSize:]}).IsLeaf() {
		return &PageError{parent, "holds a damaged bucket"}
	}
	return c.page(Page{ID: parent, data: header[bucketSize:]}, nil, nil, depth, false)
}

func (c *checker) freePages() error {
	damaged := &PageError{c.freelist, "is a damaged list of free pages"}
	if c.freelist >= c.Pages {
		return damaged
	}
	page := c.data[c.freelist*uint64(c.PageSize):]
	if le.Uint64(page) != c.freelist || le.Uint16(page[8:]) != freelistFlag {
		return damaged
	}
	span := uint64(le.Uint32(page[12:])) + 1
	if err := c.take(c.freelist, span); err != nil {
		return err
	}
	ids, count := page[headerSize:span*uint64(c.PageSize)], uint64(le.Uint16(page[10:]))
	if count == math.MaxUint16 {
		// A longer list has its length in the first slot.
		ids, count = ids[8:], le.Uint64(ids)
	}
	if count > uint64(len(ids)/8) {
		return damaged
	}
	for i := range count {
		if err := c.take(le.Uint64(ids[8*i:]), 1); err != nil {
			return err
		}
	}
	return nil
}
