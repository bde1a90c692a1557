package registry

import (
	"errors"
	"hash/maphash"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/wire"
)

var errBadWire = errors.New("bad protobuf: a field is cut short or malformed")

// wireReader walks messages and remembers the first failure, so that nested loops need one check at the end.
type wireReader struct{ err error }

func (r *wireReader) fields(message []byte) iter.Seq[wire.Field] {
	return func(yield func(wire.Field) bool) {
		for len(message) > 0 {
			f, ok := wire.Next(message)
			if !ok {
				r.err = errBadWire
				return
			}
			if !yield(f) {
				return
			}
			message = message[f.Size:]
		}
	}
}

// child is the last field of that number in a message: the one that a decoder keeps.
func (r *wireReader) child(message []byte, number protowire.Number) (found wire.Field) {
	for f := range r.fields(message) {
		if f.Number == number {
			found = f
		}
	}
	return found
}

// nested is child for a field that holds a message. A decoder merges the repeats of such a field; joining their bytes has the same effect.
func (r *wireReader) nested(message []byte, number protowire.Number) (content []byte, found bool) {
	for f := range r.fields(message) {
		switch {
		case f.Number != number:
		case found:
			content = slices.Concat(content, f.Bytes)
		default:
			content, found = f.Bytes, true
		}
	}
	return content, found
}

// time reads a metav1.Time, which keeps whole seconds.
func (r *wireReader) time(message []byte) time.Time {
	if len(message) == 0 {
		return time.Time{}
	}
	return time.Unix(int64(r.child(message, 1).Integer), 0).UTC()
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
