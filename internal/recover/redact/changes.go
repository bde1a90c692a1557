package redact

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// changesAnnotation counts the writes to an object that changed what is gone. Without it, history would show such a write as none.
const changesAnnotation = "etcdrescue/redacted-changes"

// hiddenChanges notices those writes. Its hashes stay in memory: only the count is written.
type hiddenChanges struct {
	hash  *maphash.Hash
	byKey map[string]hiddenContent
}

type hiddenContent struct {
	sum     uint64
	changes int
}

func newHiddenChanges() hiddenChanges {
	return hiddenChanges{hash: new(maphash.Hash), byKey: map[string]hiddenContent{}}
}

func (c hiddenChanges) begin() { c.hash.Reset() }

func (c hiddenChanges) forget(key string) { delete(c.byKey, key) }

// count ends an object. It is empty while nothing hidden has changed.
func (c hiddenChanges) count(key string) string {
	content, seen := c.byKey[key]
	sum := c.hash.Sum64()
	if seen && content.sum != sum {
		content.changes++
	}
	content.sum = sum
	c.byKey[key] = content
	if content.changes == 0 {
		return ""
	}
	return strconv.Itoa(content.changes)
}

func (f *filter) noteHidden(field wire.Field) {
	if f.quiet > 0 || (len(field.Bytes) == 0 && field.Integer == 0) {
		return
	}
	maphash.WriteComparable(f.changes.hash, [2]uint64{uint64(field.Number), field.Integer})
	_, _ = f.changes.hash.Write(field.Bytes) // it never fails
}

// noteContent is noteHidden for a custom resource's own fields.
func (f *filter) noteContent(object map[string]any) error {
	content := maps.Clone(object)
	delete(content, "metadata")
	delete(content, "status")
	return json.NewEncoder(f.changes.hash).Encode(content)
}
