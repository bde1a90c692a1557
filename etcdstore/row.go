package etcdstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// A row's key in etcd's "key" bucket is the revision, '_' and the position within it; a deletion adds 't'.
const revisionKeySize = 17

// rowKey is the key of a put's row.
func rowKey(revision, position int64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, uint64(revision)), '_'), uint64(position))
}

// revisionOf is the revision at the start of a row's key, or 0 if that is too short.
func revisionOf(rowKey []byte) int64 {
	if len(rowKey) < 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(rowKey))
}

var errBadRow = errors.New("a row cannot be read")

// keyArena copies keys side by side, which spares the allocator and the sort. A nil arena allocates each.
type keyArena struct{ block strings.Builder }

func (a *keyArena) keep(key []byte) string {
	if a == nil {
		return string(key)
	}
	if a.block.Cap()-a.block.Len() < len(key) {
		a.block.Reset()
		a.block.Grow(max(len(key), 64<<10))
	}
	a.block.Write(key)
	return a.block.String()[a.block.Len()-len(key):]
}

// parseRow reads one row without copying its value. A restore that bumps the revision leaves a row with an empty Key.
func parseRow(rowKey, row []byte) (Event, error) { return (*keyArena)(nil).parseRow(rowKey, row) }

func (a *keyArena) parseRow(rowKey, row []byte) (Event, error) {
	deleted := len(rowKey) == revisionKeySize+1 && rowKey[revisionKeySize] == 't'
	if (len(rowKey) != revisionKeySize && !deleted) || rowKey[8] != '_' {
		return Event{}, fmt.Errorf("%w: its revision is damaged", errBadRow)
	}
	revision := int64(binary.BigEndian.Uint64(rowKey))
	kv, ok := a.parseKeyValue(row)
	if !ok || revision <= 0 || (!deleted && kv.Key != "" && kv.ModRevision != revision) {
		return Event{}, fmt.Errorf("%w: revision %d", errBadRow, revision)
	}
	kv.ModRevision = revision
	return Event{KeyValue: kv, Deleted: deleted}, nil
}

// parseKeyValue decodes an mvccpb.KeyValue. The generated decoder would copy every value in the file.
func (a *keyArena) parseKeyValue(row []byte) (kv KeyValue, ok bool) {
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
			kv.Key = a.keep(data)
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
