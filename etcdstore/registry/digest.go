package registry

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/shape"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

var digestSeed = maphash.MakeSeed()

// Protobuf field numbers.
const (
	metadataNumber      = 1
	managedFieldsNumber = 17
)

// DigestWithoutStatus is equal, within one process, for two values that differ at most in status and managedFields.
// It tells an edit from a controller's report without decoding either.
func (v Value) DigestWithoutStatus() uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	if v.Encoding != Protobuf {
		digestJSON(&hash, v.body)
		return hash.Sum64()
	}
	// A kind that this build lacks has no field known to be its status.
	status := -1
	if kind := v.goKind(); kind != nil {
		status = slices.IndexFunc(kind.shape().Fields, func(f shape.Field) bool { return f.Name == "status" })
	}
	var r wireReader
	add := func(f wire.Field) {
		maphash.WriteComparable(&hash, [3]uint64{uint64(f.Number), f.Integer, uint64(len(f.Bytes))})
		_, _ = hash.Write(f.Bytes)
	}
	for top := range r.fields(v.body) {
		if top.Number == metadataNumber {
			for f := range r.fields(top.Bytes) {
				if f.Number != managedFieldsNumber {
					add(f)
				}
			}
		} else if int(top.Number) != status {
			add(top)
		}
	}
	return hash.Sum64()
}

func digestJSON(hash *maphash.Hash, object []byte) {
	var fields, metadata map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil || json.Unmarshal(fields["metadata"], &metadata) != nil {
		_, _ = hash.Write(object)
		return
	}
	delete(fields, "status")
	delete(fields, "metadata")
	delete(metadata, "managedFields")
	for _, part := range []map[string]json.RawMessage{fields, metadata} {
		for _, name := range slices.Sorted(maps.Keys(part)) {
			_, _ = hash.WriteString(name)
			_, _ = hash.Write(part[name])
		}
	}
}
