package registry

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

var errBadWire = errors.New("bad protobuf: a field is cut short or malformed")

// wireField is one field of a protobuf message.
type wireField struct {
	number   protowire.Number
	wireType protowire.Type
	integer  uint64
	bytes    []byte
	// size counts the tag too.
	size int
}

// nextField reads the field at the start of message.
func nextField(message []byte) (f wireField, ok bool) {
	// Nearly every field has a one-byte tag and a one-byte length or value.
	if len(message) >= 2 && message[0]|message[1] < 0x80 && message[0] >= 1<<3 {
		f.number, f.wireType, f.size = protowire.Number(message[0]>>3), protowire.Type(message[0]&7), 2
		if f.wireType == protowire.VarintType {
			f.integer = uint64(message[1])
			return f, true
		}
		if f.size += int(message[1]); f.wireType == protowire.BytesType && f.size <= len(message) {
			f.bytes = message[2:f.size:f.size]
			return f, true
		}
	}
	if f, ok = readField(message); !ok || f.number < 1 || f.wireType == protowire.EndGroupType {
		return f, false
	}
	if f.wireType != protowire.StartGroupType {
		return f, true
	}
	// Kubernetes writes no groups, but damage can look like one. Its decoders skip a group without looking at the numbers inside.
	for depth := 1; depth > 0 && ok; {
		var inner wireField
		inner, ok = readField(message[f.size:])
		f.size += inner.size
		switch inner.wireType {
		case protowire.StartGroupType:
			depth++
		case protowire.EndGroupType:
			depth--
		}
	}
	return f, ok
}

// readField reads a tag and its value. Of a group it reads only the marker.
//
// It must accept what Kubernetes' generated decoders accept, which is more than protowire does: they keep the low 32 bits of a
// field's number, and the low 64 bits of a varint.
func readField(message []byte) (f wireField, ok bool) {
	tag, tagSize := readVarint(message)
	f.number, f.wireType = protowire.Number(tag>>3), protowire.Type(tag&7)
	rest, size := message[tagSize:], 0
	switch f.wireType {
	case protowire.VarintType:
		f.integer, size = readVarint(rest)
		ok = size > 0
	case protowire.BytesType:
		length, start := readVarint(rest)
		if ok = start > 0 && length <= uint64(len(rest)-start); ok {
			size = start + int(length)
			f.bytes = rest[start:size:size]
		}
	case protowire.StartGroupType, protowire.EndGroupType:
		ok = true
	default:
		size = protowire.ConsumeFieldValue(f.number, f.wireType, rest)
		ok = size > 0
	}
	f.size = tagSize + size
	return f, ok && tagSize > 0
}

// readVarint gives a size of 0 if the varint does not end.
func readVarint(data []byte) (value uint64, size int) {
	for i, b := range data[:min(len(data), binary.MaxVarintLen64)] {
		if value |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}

// wireReader walks messages and remembers the first failure, so that nested loops need one check at the end.
type wireReader struct{ err error }

func (r *wireReader) fields(message []byte) iter.Seq[wireField] {
	return func(yield func(wireField) bool) {
		for len(message) > 0 {
			f, ok := nextField(message)
			if !ok {
				r.err = errBadWire
				return
			}
			if !yield(f) {
				return
			}
			message = message[f.size:]
		}
	}
}

// child is the last field of that number in a message: the one that a decoder keeps.
func (r *wireReader) child(message []byte, number protowire.Number) (found wireField) {
	for f := range r.fields(message) {
		if f.number == number {
			found = f
		}
	}
	return found
}

// nested is child for a field that holds a message. A decoder merges the repeats of such a field; joining their bytes has the same effect.
func (r *wireReader) nested(message []byte, number protowire.Number) (content []byte, found bool) {
	for f := range r.fields(message) {
		switch {
		case f.number != number:
		case found:
			content = slices.Concat(content, f.bytes)
		default:
			content, found = f.bytes, true
		}
	}
	return content, found
}

// time reads a metav1.Time, which keeps whole seconds.
func (r *wireReader) time(message []byte) time.Time {
	if len(message) == 0 {
		return time.Time{}
	}
	return time.Unix(int64(r.child(message, 1).integer), 0).UTC()
}

// interned is a cache, in which a later string pushes out an earlier one of the same hash.
var (
	interned   [1 << 15]atomic.Pointer[string]
	internSeed = maphash.MakeSeed()
)

// intern shares one copy of a string that many objects repeat.
func intern(text []byte) string {
	slot := &interned[maphash.Bytes(internSeed, text)%uint64(len(interned))]
	known := slot.Load()
	if known == nil || *known != string(text) {
		known = new(string(text))
		slot.Store(known)
	}
	return *known
}
