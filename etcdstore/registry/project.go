package registry

import (
	"encoding/base64"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/shape"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// Mask selects protobuf fields by number, as in Mask{1: {11: Whole}} for an object's labels.
type Mask []Mask

// Whole selects a field with all that is inside it.
var Whole = Mask{}

// Project returns a value that is cheaper to decode because it holds only the masked fields.
// It is for reading alone. A value that is not protobuf, or is malformed, comes back as it is.
func (v Value) Project(mask Mask) Value {
	if v.Encoding != Protobuf {
		return v
	}
	if body, ok := mask.appendSelected(make([]byte, 0, 512), v.body); ok {
		v.body, v.plain = body, nil
	}
	return v
}

func (m Mask) appendSelected(out, message []byte) ([]byte, bool) {
	for len(message) > 0 {
		// Most fields are short, and not wanted.
		if tag := int(message[0]); len(message) >= 2 && message[0]|message[1] < 0x80 && tag&7 == int(protowire.BytesType) && tag >= 1<<3 {
			if size := 2 + int(message[1]); size <= len(message) && (tag>>3 >= len(m) || m[tag>>3] == nil) {
				message = message[size:]
				continue
			}
		}
		f, ok := wire.Next(message)
		switch {
		case !ok:
			return nil, false
		case int(f.Number) >= len(m) || m[f.Number] == nil:
		case len(m[f.Number]) == 0 || f.Type != protowire.BytesType:
			out = append(out, message[:f.Size]...)
		default:
			// The length is not known yet, so it gets the room that it had, and is padded to fill it.
			out = append(out, message[:f.Size-len(f.Bytes)]...)
			_, tagSize := wire.Varint(message)
			start, room := len(out), f.Size-len(f.Bytes)-tagSize
			if out, ok = m[f.Number].appendSelected(out, f.Bytes); !ok {
				return nil, false
			}
			for i, length := start-room, len(out)-start; i < start; i, length = i+1, length>>7 {
				out[i] = byte(length) | 0x80
			}
			out[start-1] &= 0x7f
		}
		message = message[f.Size:]
	}
	return out, true
}

// Numbered shows a protobuf value that has no Go type: its fields by number, as "#2", without the metadata.
// The wire does not say what a run of bytes is, so it is tried as text, then as a message, and is else given in base64.
func (v Value) Numbered() (map[string]any, error) {
	fields, ok := numberFields(v.body, 0)
	if !ok {
		return nil, errBadWire
	}
	delete(fields, "#1")
	return fields, nil
}

func numberFields(message []byte, depth int) (map[string]any, bool) {
	fields := map[string]any{}
	for len(message) > 0 {
		f, ok := wire.Next(message)
		if !ok || depth > shape.MaxDepth {
			return nil, false
		}
		var value any
		switch f.Type {
		case protowire.VarintType:
			value = int64(f.Integer)
		case protowire.BytesType:
			value = guessBytes(f.Bytes, depth)
		default:
			value = base64.StdEncoding.EncodeToString(message[protowire.SizeTag(f.Number):f.Size])
		}
		name := "#" + strconv.Itoa(int(f.Number))
		switch earlier := fields[name].(type) {
		case nil:
			fields[name] = value
		case []any:
			fields[name] = append(earlier, value)
		default:
			fields[name] = []any{earlier, value}
		}
		message = message[f.Size:]
	}
	return fields, true
}

func guessBytes(data []byte, depth int) any {
	text := string(data)
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl) {
		return text
	}
	if fields, ok := numberFields(data, depth+1); ok {
		return fields
	}
	if utf8.ValidString(text) {
		return text
	}
	return base64.StdEncoding.EncodeToString(data)
}
