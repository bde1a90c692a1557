package backup

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
)

// Values are most of a backup, and encoding/json goes over each three times before it decodes the base64.
// So they are decoded here, and it is given the rest of the line, with a stand-in for each.

var valueOpening = []byte(`{"value":"`)

// standInPrefix is random, so that no value in a file can be taken for a stand-in. One more byte numbers them.
var standInPrefix = []byte(rand.Text()[:17])

// parseLine gives what json.Unmarshal would.
func parseLine(text []byte) (line entryLine, _ error) {
	var values [][]byte
	short := make([]byte, 0, 512)
	for len(values) < 2 {
		start := bytes.Index(text, valueOpening) + len(valueOpening)
		if start < len(valueOpening) {
			break
		}
		encoded, _, closed := bytes.Cut(text[start:], []byte(`"`))
		value, err := base64.StdEncoding.AppendDecode([]byte{}, encoded)
		// The decoder skips line breaks, which JSON forbids in a string.
		if err != nil || !closed || len(encoded) != base64.StdEncoding.EncodedLen(len(value)) {
			break
		}
		short = base64.StdEncoding.AppendEncode(append(short, text[:start]...), append(bytes.Clone(standInPrefix), byte(len(values))))
		text, values = text[start+len(encoded):], append(values, value)
	}
	if err := json.Unmarshal(append(short, text...), &line); err != nil {
		return line, err
	}
	for _, side := range []*valueLine{line.Before, line.After} {
		if side != nil && bytes.HasPrefix(side.Value, standInPrefix) {
			side.Value = values[side.Value[len(standInPrefix)]]
		}
	}
	return line, nil
}
