package walfile

import (
	"encoding/binary"
	"hash/crc32"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"google.golang.org/protobuf/encoding/protowire"
)

// etcd's decoder cannot go on past damage. But each record holds the running checksum, so a record that follows
// a whole one can be checked against it, whatever came before both.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// frame is a record that has not been checked.
type frame struct {
	data []byte
	// after is where it ends, with the checksum that it claims.
	after place
}

// frameAt gives false if the bytes at an offset do not have the form of a record.
func frameAt(file []byte, offset int64) (frame, bool) {
	if offset+lengthSize > int64(len(file)) {
		return frame{}, false
	}
	// The length field's top byte tells how much padding brings the record to a multiple of eight bytes.
	size := int64(binary.LittleEndian.Uint64(file[offset:]) << 8 >> 8)
	start := offset + lengthSize
	end := start + (size+7)/8*8
	if size == 0 || end > int64(len(file)) {
		return frame{}, false
	}
	var broken bool
	found := frame{after: place{offset: end}}
	fields := message{rest: file[start : start+size], broken: &broken}
	for want := protowire.Number(1); fields.next(); want++ {
		switch {
		case fields.number != want, want == 1 && int64(fields.integer) > wal.SnapshotType:
			return frame{}, false
		case want == 2:
			found.after.crc = uint32(fields.integer)
		case want == 3:
			found.data = fields.bytes
		}
	}
	return found, !broken
}

// passesAt reports whether there is a record at a place, with data that leads to the checksum which it claims.
func passesAt(file []byte, at place) bool {
	record, ok := frameAt(file, at.offset)
	return ok && len(record.data) > 0 && crc32.Update(at.crc, castagnoli, record.data) == record.after.crc
}

// nextCheckable finds the first record after an offset that passes its check.
func nextCheckable(file []byte, offset int64) (place, bool) {
	for ; offset < int64(len(file)); offset += lengthSize {
		if before, ok := frameAt(file, offset); ok && passesAt(file, before.after) {
			return before.after, true
		}
	}
	return place{}, false
}
