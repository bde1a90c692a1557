package etcdstore

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// A row's key in etcd's "key" bucket is the revision, '_' and the position within it; a deletion adds 't'.
const revisionKeySize = 17

var errBadRow = errors.New("a row cannot be read")

// parseRow reads one row without copying its value. The row that a bumped revision leaves has an empty Key.
func parseRow(rowKey, row []byte) (Event, error) {
	deleted := len(rowKey) == revisionKeySize+1 && rowKey[revisionKeySize] == 't'
	if (len(rowKey) != revisionKeySize && !deleted) || rowKey[8] != '_' {
		return Event{}, fmt.Errorf("%w: its revision is damaged", errBadRow)
	}
	revision := int64(binary.BigEndian.Uint64(rowKey))
	kv, ok := parseKeyValue(row)
	if !ok || revision <= 0 || (!deleted && kv.Key != "" && kv.ModRevision != revision) {
		return Event{}, fmt.Errorf("%w: revision %d", errBadRow, revision)
	}
	kv.ModRevision = revision
	return Event{KeyValue: kv, Deleted: deleted}, nil
}

// parseKeyValue decodes an mvccpb.KeyValue. The generated decoder would copy every value in the file.
func parseKeyValue(row []byte) (kv KeyValue, ok bool) {
	for len(row) > 0 {
		number, wireType, n := protowire.ConsumeTag(row)
		if n < 0 {
			return kv, false
		}
		row = row[n:]
		var data []byte
		var integer uint64
		switch holdsBytes := number == 1 || number == 5; {
		case holdsBytes && wireType == protowire.BytesType:
			data, n = protowire.ConsumeBytes(row)
		case !holdsBytes && wireType == protowire.VarintType:
			integer, n = protowire.ConsumeVarint(row)
		default:
			return kv, false
		}
		if n < 0 {
			return kv, false
		}
		row = row[n:]
		switch number {
		case 1:
			kv.Key = string(data)
		case 2:
			kv.CreateRevision = int64(integer)
		case 3:
			kv.ModRevision = int64(integer)
		case 4:
			kv.Version = int64(integer)
		case 5:
			kv.Value = data[:len(data):len(data)]
		case 6:
			kv.Lease = int64(integer)
		default:
			return kv, false
		}
	}
	return kv, true
}
