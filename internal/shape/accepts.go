package shape

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// MaxDepth is how far into nested messages a walk goes.
const MaxDepth = 100

// Accepts reports whether the generated decoder is sure to accept message. False means only "ask the decoder".
func (s *Message) Accepts(message []byte) bool { return s.accepts(message, 0) }

func (s *Message) accepts(message []byte, depth int) bool {
	if depth > MaxDepth {
		return false
	}
	for len(message) > 0 {
		// Most of a scan is spent here, on fields with a one-byte tag and a one-byte length or value.
		if len(message) >= 2 && message[0]|message[1] < 0x80 {
			switch form, size := s.byTag[message[0]&0x7f], 2+int(message[1]); {
			case form == Bytes && size <= len(message):
				message = message[size:]
				continue
			case form == Nested && size <= len(message):
				if size > 2 && !s.Fields[message[0]>>3].Message.accepts(message[2:size], depth+1) {
					return false
				}
				message = message[size:]
				continue
			case form == Varint:
				message = message[2:]
				continue
			}
		}
		f, ok := wire.Next(message)
		if !ok {
			return false
		}
		message = message[f.Size:]
		switch field := s.Field(f.Number); field.Form {
		case Bytes:
			ok = f.Type == protowire.BytesType
		case Varint:
			ok = f.Type == protowire.VarintType
		case Fixed64:
			ok = f.Type == protowire.Fixed64Type
		case Nested:
			ok = f.Type == protowire.BytesType && field.Message.accepts(f.Bytes, depth+1)
		case Quantity:
			ok = f.Type == protowire.BytesType && isPlainQuantity(f.Bytes)
		case Unknown:
			ok = !s.entry && f.Type != protowire.StartGroupType && f.Number <= protowire.MaxValidNumber
		}
		if !ok {
			return false
		}
	}
	return true
}

// isPlainQuantity accepts the canonical forms, such as "250m" and "1Gi".
func isPlainQuantity(text []byte) bool {
	digits := 0
	for digits < len(text) && text[digits] >= '0' && text[digits] <= '9' {
		digits++
	}
	switch string(text[digits:]) {
	case "", "n", "u", "m", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi":
		return digits > 0
	}
	return false
}
