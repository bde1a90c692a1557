// Package wire reads the fields of a protobuf message as Kubernetes' generated decoders do.
//
// Those accept more than protowire: they keep the low 32 bits of a field's number and the low 64 bits of a varint. A value that the
// API server reads must not be called unreadable here, nor be read only in part.
package wire

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field is one field of a protobuf message.
type Field struct {
	Number  protowire.Number
	Type    protowire.Type
	Integer uint64
	Bytes   []byte
	// Size counts the tag too.
	Size int
}

// Next reads the field at the start of message.
func Next(message []byte) (f Field, ok bool) {
	// Nearly every field has a one-byte tag and a one-byte length or value.
	if len(message) >= 2 && message[0]|message[1] < 0x80 && message[0] >= 1<<3 {
		f.Number, f.Type, f.Size = protowire.Number(message[0]>>3), protowire.Type(message[0]&7), 2
		if f.Type == protowire.VarintType {
			f.Integer = uint64(message[1])
			return f, true
		}
		if f.Size += int(message[1]); f.Type == protowire.BytesType && f.Size <= len(message) {
			f.Bytes = message[2:f.Size:f.Size]
			return f, true
		}
	}
	if f, ok = readField(message); !ok || f.Number < 1 || f.Type == protowire.EndGroupType {
		return f, false
	}
	if f.Type != protowire.StartGroupType {
		return f, true
	}
	// Kubernetes writes no groups, but damage can look like one. Its decoders skip a group without looking at the numbers inside.
	for depth := 1; depth > 0 && ok; {
		var inner Field
		inner, ok = readField(message[f.Size:])
		f.Size += inner.Size
		switch inner.Type {
		case protowire.StartGroupType:
			depth++
		case protowire.EndGroupType:
			depth--
		}
	}
	return f, ok
}

// readField reads a tag and its value. Of a group it reads only the marker.
func readField(message []byte) (f Field, ok bool) {
	tag, tagSize := Varint(message)
	f.Number, f.Type = protowire.Number(tag>>3), protowire.Type(tag&7)
	rest, size := message[tagSize:], 0
	switch f.Type {
	case protowire.VarintType:
		f.Integer, size = Varint(rest)
		ok = size > 0
	case protowire.BytesType:
		length, start := Varint(rest)
		if ok = start > 0 && length <= uint64(len(rest)-start); ok {
			size = start + int(length)
			f.Bytes = rest[start:size:size]
		}
	case protowire.StartGroupType, protowire.EndGroupType:
		ok = true
	default:
		size = protowire.ConsumeFieldValue(f.Number, f.Type, rest)
		ok = size > 0
	}
	f.Size = tagSize + size
	return f, ok && tagSize > 0
}

// Varint reads the varint at the start of data. The size is 0 if it does not end.
func Varint(data []byte) (value uint64, size int) {
	for i, b := range data[:min(len(data), binary.MaxVarintLen64)] {
		if value |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}
