package boltfile

// Page is a branch or leaf page with its overflow pages.
type Page struct {
	ID   uint64
	data []byte
}

// ReadPage returns the branch or leaf page that starts at id.
func ReadPage(data []byte, pageSize int, id uint64) (Page, error) {
	pages := uint64(len(data) / pageSize)
	if id >= pages {
		return Page{}, &PageError{id, "lies beyond the end of the file"}
	}
	rest := data[id*uint64(pageSize):]
	if flags := le.Uint16(rest[8:]); le.Uint64(rest) != id || (flags != branchFlag && flags != leafFlag) {
		return Page{}, &PageError{id, "has a damaged header"}
	}
	span := uint64(le.Uint32(rest[12:])) + 1
	if id+span > pages {
		return Page{}, &PageError{id, "runs past the end of the file"}
	}
	return Page{ID: id, data: rest[:span*uint64(pageSize)]}, nil
}

// IsLeaf reports whether the page holds rows rather than other pages.
func (p Page) IsLeaf() bool { return le.Uint16(p.data[8:]) == leafFlag }

func (p Page) count() int { return int(le.Uint16(p.data[10:])) }

// Rows visits a leaf's keys and values.
func (p Page) Rows(visit func(key, value []byte) error) error {
	return p.elements(func(element []byte) error {
		key, value, ok := leafRow(element)
		if !ok {
			return &PageError{p.ID, "has a row out of bounds"}
		}
		return visit(key, value)
	})
}

func leafRow(element []byte) (key, value []byte, ok bool) {
	start := uint64(le.Uint32(element[4:]))
	split := start + uint64(le.Uint32(element[8:]))
	end := split + uint64(le.Uint32(element[12:]))
	if end > uint64(len(element)) || start < elementSize || split == start {
		return nil, nil, false
	}
	return element[start:split:split], element[split:end:end], true
}

// Children visits the pages below a branch, each with its first key.
func (p Page) Children(visit func(firstKey []byte, child uint64) error) error {
	if p.count() == 0 {
		return &PageError{p.ID, "is empty"}
	}
	return p.elements(func(element []byte) error {
		start := uint64(le.Uint32(element))
		end := start + uint64(le.Uint32(element[4:]))
		if end > uint64(len(element)) {
			return &PageError{p.ID, "has a key out of bounds"}
		}
		return visit(element[start:end:end], le.Uint64(element[8:]))
	})
}

// elements passes each element with the rest of the page, as its offsets count from the element itself.
func (p Page) elements(visit func(element []byte) error) error {
	if headerSize+p.count()*elementSize > len(p.data) {
		return &PageError{p.ID, "claims more rows than fit"}
	}
	for i := range p.count() {
		if err := visit(p.data[headerSize+i*elementSize:]); err != nil {
			return err
		}
	}
	return nil
}
