package kine

import (
	"bytes"
	"encoding/binary"
)

// pageKind is the first byte of a page of a tree.
type pageKind byte

const (
	indexBranch pageKind = 2
	tableBranch pageKind = 5
	indexLeaf   pageKind = 10
	tableLeaf   pageKind = 13
)

func kindOf(page []byte) pageKind {
	if len(page) == 0 {
		return 0
	}
	return pageKind(page[0])
}

// cellsOf gives the page from the start of each cell on. whole is false if any cell is out of its place.
func cellsOf(page []byte) (cells [][]byte, whole bool) {
	pointers := 8
	if kind := kindOf(page); kind == indexBranch || kind == tableBranch {
		pointers = 12
	}
	count := int(binary.BigEndian.Uint16(page[3:]))
	content := pointers + 2*count
	if content > len(page) {
		return nil, false
	}
	for i := range count {
		if start := int(binary.BigEndian.Uint16(page[pointers+2*i:])); start >= content && start+4 <= len(page) {
			cells = append(cells, page[start:])
		}
	}
	return cells, len(cells) == count
}

// varint is SQLite's: big-endian, with all eight bits of a ninth byte. rest is nil if the data ends first.
func varint(data []byte) (value int64, rest []byte) {
	for i, b := range data {
		if i == 8 {
			return value<<8 | int64(b), data[9:]
		}
		value = value<<7 | int64(b&0x7f)
		if b < 0x80 {
			return value, data[i+1:]
		}
	}
	return 0, nil
}

// payload gathers a cell's content of that size from the rest of the cell and its overflow pages. It is nil if any is missing.
func (p *pageFile) payload(kind pageKind, size int64, rest []byte) []byte {
	usable := int64(p.usable)
	most := (usable-12)*64/255 - 23
	if kind == tableLeaf {
		most = usable - 35
	}
	if size <= 0 || size > (int64(p.inFile)+int64(len(p.inLog)))*usable {
		return nil
	}
	if size <= most {
		if size > int64(len(rest)) {
			return nil
		}
		return rest[:size]
	}
	least := (usable-12)*32/255 - 23
	local := least + (size-least)%(usable-4)
	if local > most {
		local = least
	}
	if local+4 > int64(len(rest)) {
		return nil
	}
	content, next := bytes.Clone(rest[:local]), binary.BigEndian.Uint32(rest[local:])
	for int64(len(content)) < size {
		page := p.page(next)
		if page == nil {
			return nil
		}
		part := page[4:min(usable, 4+size-int64(len(content)))]
		// Pages have no checksums, and the last of a chain points nowhere, so SQLite takes one that was zeroed for data.
		// A stored object ends in a single zero at most, so a longer part that is all zeros is none of it.
		if len(part) > 1 && bytes.Count(page, []byte{0}) == len(page) {
			return nil
		}
		content, next = append(content, part...), binary.BigEndian.Uint32(page)
	}
	if next != 0 {
		return nil
	}
	return content
}

// field is one column of a record. NULL is the zero field.
type field struct {
	isText, isBytes bool
	number          int64
	bytes           []byte
}

func (f field) isNumber() bool { return !f.isText && !f.isBytes }

// parseRecord is nil unless the header's columns account for exactly all of the record. kine has no floating-point column.
func parseRecord(record []byte) (fields []field) {
	headerLength, types := varint(record)
	read := int64(len(record) - len(types))
	if types == nil || headerLength < read || headerLength > int64(len(record)) {
		return nil
	}
	types, body := record[read:headerLength], record[headerLength:]
	for len(types) > 0 {
		var serial, width int64
		if serial, types = varint(types); types == nil {
			return nil
		}
		var f field
		switch {
		case serial >= 12:
			width, f.isText, f.isBytes = (serial-12)/2, serial%2 == 1, serial%2 == 0
		case serial == 8, serial == 9:
			f.number = serial - 8
		case serial >= 0 && serial <= 6:
			width = []int64{0, 1, 2, 3, 4, 6, 8}[serial]
		default:
			return nil
		}
		if width > int64(len(body)) {
			return nil
		}
		f.bytes, body = body[:width], body[width:]
		if f.isNumber() && width > 0 {
			f.number = int64(int8(f.bytes[0]))
			for _, b := range f.bytes[1:] {
				f.number = f.number<<8 | int64(b)
			}
		}
		fields = append(fields, f)
	}
	if len(body) > 0 {
		return nil
	}
	return fields
}
