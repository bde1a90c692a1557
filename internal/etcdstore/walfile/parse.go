package walfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// The messages are read on the wire, by the field numbers of etcd's record.proto, raft.proto,
// raft_internal.proto and rpc.proto. The generated decoders would copy every value, twice.

var errMalformed = errors.New("the record is malformed")

// maxNesting is as deep as etcd's limit of 128 operations lets transactions nest, with room for a raised limit.
const maxNesting = 1024

var v2Methods = []string{"PUT", "POST", "DELETE", "GET", "QGET", "HEAD", "SYNC", ""}

// MinorVersion is the 7 of "3.7.0", or 0 for anything else.
func MinorVersion(version string) (minor int64) {
	_, _ = fmt.Sscanf(version, "3.%d", &minor)
	return minor
}

// message steps through the fields of a protobuf message.
type message struct {
	rest []byte
	// number, and either integer or bytes, are the current field's.
	number  protowire.Number
	integer uint64
	bytes   []byte
	broken  *bool
}

func (m *message) next() bool {
	if len(m.rest) == 0 {
		return false
	}
	number, wireType, tagSize := protowire.ConsumeTag(m.rest)
	size := -1
	if m.number, m.integer, m.bytes = number, 0, nil; tagSize > 0 && wireType == protowire.VarintType {
		m.integer, size = protowire.ConsumeVarint(m.rest[tagSize:])
	} else if tagSize > 0 && wireType == protowire.BytesType {
		m.bytes, size = protowire.ConsumeBytes(m.rest[tagSize:])
		m.bytes = m.bytes[:len(m.bytes):len(m.bytes)]
	}
	if size < 0 {
		*m.broken = true
		return false
	}
	m.rest = m.rest[tagSize+size:]
	return true
}

// inner is the message in the current field.
func (m *message) inner() message { return message{rest: m.bytes, broken: m.broken} }

// integerAt reads the rest of the message for one field.
func (m message) integerAt(number protowire.Number) (found int64) {
	for m.next() {
		if m.number == number {
			found = int64(m.integer)
		}
	}
	return found
}

func (m message) bytesAt(number protowire.Number) (found []byte) {
	for m.next() {
		if m.number == number {
			found = m.bytes
		}
	}
	return found
}

// recordData finds a record's data in its frame, which ends in padding.
func recordData(frame []byte) []byte {
	for record := (message{rest: frame, broken: new(bool)}); record.next(); {
		if record.number == 3 {
			return record.bytes
		}
	}
	return nil
}

func (k *Keys) parseEntry(data []byte) (index uint64, entry Entry, _ error) {
	var broken bool
	var request []byte
	var kind raftpb.EntryType
	for m := (message{rest: data, broken: &broken}); m.next(); {
		switch m.number {
		case 1: // Type
			kind = raftpb.EntryType(m.integer)
		case 2: // Term
			entry.Term = m.integer
		case 3: // Index
			index = m.integer
		case 4: // Data
			request = m.bytes
		}
	}
	switch m := (message{rest: request, broken: &broken}); {
	case kind == raftpb.EntryNormal:
		entry.Op, entry.ID = k.parseRequest(m), requestID(m)
	case kind == raftpb.EntryConfChange && len(request) > 0:
		entry.Op, entry.ID = parseConfChange(m), requestID(m)
	default:
		broken = true
	}
	if broken || index == 0 || index > math.MaxInt64 {
		return 0, entry, errMalformed
	}
	return index, entry, nil
}

func requestID(m message) (id uint64) {
	for m.next() {
		switch m.number {
		case 1:
			id = cmp.Or(id, m.integer)
		case 100: // header
			id = cmp.Or(id, uint64(m.inner().integerAt(1)))
		}
	}
	return id
}

func parseConfChange(m message) Op {
	switch member := m.integerAt(3); raftpb.ConfChangeType(m.integerAt(2)) {
	case raftpb.ConfChangeAddNode:
		return Op{Kind: AddVoter, Number: member}
	case raftpb.ConfChangeRemoveNode:
		return Op{Kind: RemoveMember, Number: member}
	}
	return Op{}
}

// parseV2 reads a request to the v2 store, in which clients' keys lie under /1, and etcd's own under /0.
func parseV2(m message) Op {
	method, path := string(m.bytesAt(2)), m.bytesAt(3)
	if slices.Contains([]string{"PUT", "POST", "DELETE"}, method) && bytes.HasPrefix(path, []byte("/1")) {
		return Op{Kind: WriteV2}
	}
	return Op{}
}

func (k *Keys) parseRequest(m message) Op {
	for whole := m; m.next(); {
		switch m.number {
		case 2: // v2, or the method of a v2 request that is not wrapped
			if slices.Contains(v2Methods, string(m.bytes)) {
				return parseV2(whole)
			}
			return parseV2(m.inner())
		case 1300: // cluster_version_set
			return Op{Kind: SetVersion, Number: MinorVersion(string(m.inner().bytesAt(1)))}
		case 4: // put
			return k.parsePut(m.inner())
		case 5: // delete_range
			return k.parseDelete(m.inner())
		case 6: // txn
			return k.parseTxn(m.inner(), 0)
		case 7: // compaction
			return Op{Kind: Compact, Number: m.inner().integerAt(1)}
		case 8: // lease_grant
			return Op{Kind: Grant, TTL: int32(min(m.inner().integerAt(1), math.MaxInt32)), Number: m.inner().integerAt(2)}
		case 9: // lease_revoke
			return Op{Kind: Revoke, Number: m.inner().integerAt(1)}
		case 10: // alarm
			alarm := Op{Number: m.inner().integerAt(2), Alarm: uint8(m.inner().integerAt(3))}
			switch etcdserverpb.AlarmRequest_AlarmAction(m.inner().integerAt(1)) {
			case etcdserverpb.AlarmRequest_ACTIVATE:
				alarm.Kind = Raise
			case etcdserverpb.AlarmRequest_DEACTIVATE:
				alarm.Kind = Disarm
			}
			return alarm
		}
	}
	return Op{}
}

func (k *Keys) parsePut(m message) Op {
	op := Op{Kind: Put}
	for m.next() {
		switch m.number {
		case 1:
			op.Key = k.Of(m.bytes)
		case 2:
			op.Value = m.bytes
		case 3: // lease
			op.Number = int64(m.integer)
		case 5: // ignore_value
			op.KeepValue = m.integer != 0
		case 6: // ignore_lease
			op.KeepLease = m.integer != 0
		}
	}
	return op
}

func (k *Keys) parseDelete(m message) Op {
	op := Op{Kind: Delete}
	for m.next() {
		switch m.number {
		case 1:
			op.Key = k.Of(m.bytes)
		case 2:
			op.End = k.Of(m.bytes)
		}
	}
	return op
}

func (k *Keys) parseTxn(m message, depth int) Op {
	if depth > maxNesting {
		*m.broken = true
		return Op{}
	}
	// Nearly every transaction has one compare and one write, which are allocated along with it.
	block := &struct {
		Txn
		compare [1]Compare
		op      [1]Op
	}{}
	txn := &block.Txn
	txn.Compares, txn.Then = block.compare[:0], block.op[:0]
	for m.next() {
		switch m.number {
		case 1:
			txn.Compares = append(txn.Compares, k.parseCompare(m.inner()))
		case 2:
			txn.Then = k.appendOp(txn.Then, m.inner(), depth)
		case 3:
			txn.Else = k.appendOp(txn.Else, m.inner(), depth)
		}
	}
	return Op{Kind: Transaction, Txn: txn}
}

func (k *Keys) appendOp(ops []Op, m message, depth int) []Op {
	for m.next() {
		switch m.number {
		case 1: // request_range, whose field 4 is its revision
			if revision := m.inner().integerAt(4); revision > 0 {
				return append(ops, Op{Kind: ReadAt, Number: revision})
			}
		case 2:
			return append(ops, k.parsePut(m.inner()))
		case 3:
			return append(ops, k.parseDelete(m.inner()))
		case 4:
			return append(ops, k.parseTxn(m.inner(), depth+1))
		}
	}
	return ops
}

func (k *Keys) parseCompare(m message) (c Compare) {
	// The number to compare with is in the field that belongs to the target. One in another field counts as 0.
	var numbers [5]int64
	for m.next() {
		switch m.number {
		case 1:
			c.Result = etcdserverpb.Compare_CompareResult(m.integer)
		case 2:
			c.Target = etcdserverpb.Compare_CompareTarget(m.integer)
		case 3:
			c.Key = k.Of(m.bytes)
		case 4, 5, 6, 8: // version, create_revision, mod_revision, lease
			numbers[m.number-4] = int64(m.integer)
		case 7:
			c.Value = m.bytes
		case 64: // range_end
			c.End = k.Of(m.bytes)
		}
	}
	if c.Target >= 0 && int(c.Target) < len(numbers) {
		c.Number = numbers[c.Target]
	}
	return c
}
