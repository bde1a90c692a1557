package registry

import (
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
	// The generated decoders keep only the low 32 bits of a field's number, where protowire would refuse a larger one.
	tag, tagSize := protowire.ConsumeVarint(message)
	if f.number, f.wireType = protowire.Number(tag>>3), protowire.Type(tag&7); tagSize < 0 || f.number < 1 {
		return f, false
	}
	var n int
	switch rest := message[tagSize:]; f.wireType {
	case protowire.VarintType:
		f.integer, n = protowire.ConsumeVarint(rest)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(rest)
	case protowire.StartGroupType:
		n = groupSize(rest)
	default:
		n = protowire.ConsumeFieldValue(f.number, f.wireType, rest)
	}
	f.size = tagSize + n
	return f, n >= 0
}

// groupSize is the length of a group with its end marker, or -1. Kubernetes writes no groups, but damage can look like one.
// The generated decoders skip it without looking at any field number inside, where protowire would check them.
func groupSize(group []byte) (size int) {
	for depth := 1; depth > 0; {
		tag, tagSize := protowire.ConsumeVarint(group[size:])
		if tagSize < 0 {
			return -1
		}
		size += tagSize
		switch wireType := protowire.Type(tag & 7); wireType {
		case protowire.StartGroupType:
			depth++
		case protowire.EndGroupType:
			depth--
		default:
			n := protowire.ConsumeFieldValue(1, wireType, group[size:])
			if n < 0 {
				return -1
			}
			size += n
		}
	}
	return size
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
