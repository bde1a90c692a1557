package boltfile

import (
	"bytes"
	"cmp"
	"errors"
)

// Wreck reads what it can of a damaged database, and remembers which pages its trees account for.
type Wreck struct {
	data     []byte
	pageSize int
	// DB is nil if both meta pages are lost.
	DB *DB
	// reached are the intact pages of the trees walked so far. What is left is free, or was cut off from its tree.
	reached []bool
}

// Row is a key and its value.
type Row struct {
	Key, Value []byte
	// Zeroed means that it runs through a page of nothing but zeros.
	Zeroed bool
}

// OpenWreck never fails: without a meta page it finds the page size from the pages' own numbers.
func OpenWreck(data []byte) *Wreck {
	w := &Wreck{data: data}
	if w.DB, _ = Open(data); w.DB != nil {
		w.pageSize = w.DB.PageSize
	} else {
		w.pageSize = guessPageSize(data)
	}
	w.reached = make([]bool, (len(data)+w.pageSize-1)/w.pageSize)
	return w
}

func guessPageSize(data []byte) int {
	best, most := 4096, 0
	for size := minPageSize; size <= maxPageSize; size *= 2 {
		trial, found := Wreck{data: data, pageSize: size}, 0
		for id := range len(data) / size {
			if trial.startsPage(id) {
				found++
			}
		}
		if found > most {
			best, most = size, found
		}
	}
	return best
}

func (w *Wreck) startsPage(id int) bool {
	header := w.data[id*w.pageSize:]
	if len(header) < headerSize || le.Uint64(header) != uint64(id) {
		return false
	}
	flags := le.Uint16(header[8:])
	return flags == branchFlag || flags == leafFlag || flags == freelistFlag
}

// Root visits the top-level buckets, each with its header as the value.
func (w *Wreck) Root(visit func(Row) error) []Hole {
	if w.DB == nil {
		return []Hole{{Cause: errors.New("both meta pages are damaged")}}
	}
	return w.descend(w.DB.root, nil, nil, 0, visit)
}

// Inline reports whether a bucket's header holds its rows too.
func Inline(header []byte) bool {
	return len(header) >= bucketSize+headerSize && le.Uint64(header) == 0
}

// Bucket visits the rows that can be reached from a bucket's header. If visit refuses one, its page counts as a hole.
func (w *Wreck) Bucket(header []byte, visit func(Row) error) []Hole {
	switch {
	case Inline(header):
		if err := (Page{data: header[bucketSize:]}).Rows(func(key, value []byte) error { return visit(Row{Key: key, Value: value}) }); err != nil {
			return []Hole{{Cause: errors.New("a bucket's only page is damaged")}}
		}
		return nil
	case len(header) < bucketSize:
		return []Hole{{Cause: errors.New("a bucket is lost")}}
	}
	return w.descend(le.Uint64(header), nil, nil, 0, visit)
}

func (w *Wreck) descend(id uint64, from, to []byte, depth int, visit func(Row) error) (holes []Hole) {
	page, err := ReadPage(w.data, w.pageSize, id)
	if err == nil && (w.reached[id] || depth > maxDepth) {
		err = &PageError{id, "is part of a loop"}
	}
	if err == nil && page.IsLeaf() {
		err = w.leaf(page, from, to, depth, visit)
	} else if err == nil {
		var keys [][]byte
		var children []uint64
		err = page.Children(func(firstKey []byte, child uint64) error {
			if len(keys) > 0 && bytes.Compare(firstKey, keys[len(keys)-1]) <= 0 {
				return &PageError{id, "has keys out of order"}
			}
			keys, children = append(keys, firstKey), append(children, child)
			return nil
		})
		if err == nil {
			w.reach(page)
			keys = append(keys, to)
			for i, child := range children {
				holes = append(holes, w.descend(child, keys[i], keys[i+1], depth+1, visit)...)
			}
		}
	}
	if err != nil {
		return []Hole{{from, to, err}}
	}
	return holes
}

func (w *Wreck) leaf(page Page, from, to []byte, depth int, visit func(Row) error) error {
	if page.count() == 0 && depth > 0 {
		return &PageError{page.ID, "is empty"}
	}
	var damage error
	err := w.rows(page, func(row Row) {
		if bytes.Compare(row.Key, from) < 0 || (to != nil && bytes.Compare(row.Key, to) >= 0) {
			damage = &PageError{page.ID, "has rows that belong elsewhere"}
		} else if visit(row) != nil {
			damage = &PageError{page.ID, "has a damaged row"}
		}
	})
	if err = cmp.Or(err, damage); err == nil {
		w.reach(page)
	}
	return err
}

// rows passes over a row that is out of bounds, and goes on to the next.
func (w *Wreck) rows(page Page, visit func(Row)) error {
	var damage error
	offset := int(page.ID)*w.pageSize + headerSize - elementSize
	err := page.elements(func(element []byte) error {
		offset += elementSize
		key, value, ok := leafRow(element)
		if !ok {
			damage = &PageError{page.ID, "has a row out of bounds"}
			return nil
		}
		start := offset + int(le.Uint32(element[4:]))
		visit(Row{key, value, w.zeroed(start, start+len(key)+len(value))})
		return nil
	})
	return cmp.Or(err, damage)
}

var zeros [maxPageSize]byte

// zeroed reports whether the bytes from start to end run through a page of nothing but zeros. It ignores
// the last byte, as an intact value that ends in a zero may have just that byte on its last page.
func (w *Wreck) zeroed(start, end int) bool {
	for at := (start/w.pageSize + 1) * w.pageSize; at < end-1; at += w.pageSize {
		if page := w.data[at:min(at+w.pageSize, len(w.data))]; bytes.Equal(page, zeros[:len(page)]) {
			return true
		}
	}
	return false
}

func (w *Wreck) reach(page Page) {
	for i := range len(page.data) / w.pageSize {
		w.reached[int(page.ID)+i] = true
	}
}

// Stray is a run of pages that no walked tree accounts for, up to the next page with a header.
// It may be in use but cut off, or freed long ago.
type Stray struct {
	wreck      *Wreck
	start, end int
}

// Strays lists the runs of pages that were not reached. Call it after the trees have been walked.
func (w *Wreck) Strays() (strays []Stray) {
	for id := 0; id < len(w.reached); {
		start := id
		if id++; w.reached[start] {
			continue
		}
		for id < len(w.reached) && !w.reached[id] && !w.startsPage(id) {
			id++
		}
		strays = append(strays, Stray{w, start * w.pageSize, min(id*w.pageSize, len(w.data))})
	}
	return strays
}

// Bytes is the whole run.
func (s Stray) Bytes() []byte { return s.wreck.data[s.start:s.end] }

// PageSize is the size of each page of the run.
func (s Stray) PageSize() int { return s.wreck.pageSize }

// Zeroed reports whether a part of Bytes runs through a page of nothing but zeros.
func (s Stray) Zeroed(start, end int) bool { return s.wreck.zeroed(s.start+start, s.start+end) }

// Rows visits the rows that lie wholly within the run, if it starts with a leaf's header.
func (s Stray) Rows(visit func(Row)) {
	id := s.start / s.wreck.pageSize
	if page := (Page{ID: uint64(id), data: s.Bytes()}); s.wreck.startsPage(id) && page.IsLeaf() {
		_ = s.wreck.rows(page, visit) // the caller searches the bytes for what the index has lost
	}
}
