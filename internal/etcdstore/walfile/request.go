package walfile

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Key stands for a key of a log. The zero Key is the empty one, which etcd does not allow.
type Key int32

// Keys numbers keys, so that each is held once however often it is written.
type Keys struct {
	names   []string
	numbers map[string]Key
}

// NewKeys has only the empty key.
func NewKeys() *Keys { return &Keys{names: []string{""}, numbers: map[string]Key{"": 0}} }

// Of numbers a key if it is new.
func (k *Keys) Of(name []byte) Key {
	key, known := k.numbers[string(name)]
	if !known {
		key = Key(len(k.names))
		k.names = append(k.names, string(name))
		k.numbers[k.names[key]] = key
	}
	return key
}

// Name is the key itself.
func (k *Keys) Name(key Key) string { return k.names[key] }

// Len is one more than the highest Key.
func (k *Keys) Len() int { return len(k.names) }

// Span is the keys from key up to end, where an end of one zero byte means that there is none.
func (k *Keys) Span(key, end Key) etcdstore.Span {
	if k.names[end] == "\x00" {
		return etcdstore.Span{From: k.names[key]}
	}
	return etcdstore.Span{From: k.names[key], To: k.names[end]}
}

// Kind is what a request asks for.
type Kind uint8

// The kinds of request. Each says what it keeps in [Op.Number].
const (
	// Nothing is any other entry, such as a change of users, or a new leader's first entry.
	Nothing Kind = iota
	// Put has its lease.
	Put
	Delete
	Transaction
	// ReadAt is a read at a given revision. If that is compacted, the transaction around it fails.
	ReadAt
	// Compact has its revision.
	Compact
	// Grant and Revoke have their lease.
	Grant
	Revoke
	// Raise and Disarm have the member that the alarm is about.
	Raise
	Disarm
	// AddVoter and RemoveMember have their member.
	AddVoter
	RemoveMember
	// SetVersion has the minor version of etcd that every member has reached.
	SetVersion
	// WriteV2 is a client's write to the v2 store, which no v3 database holds.
	WriteV2
)

// Op is a request, or one operation of a transaction.
type Op struct {
	Kind Kind
	// KeepValue and KeepLease make a Put leave those as they are, and fail if the key is absent.
	KeepValue, KeepLease bool
	// Alarm is an etcdserverpb.AlarmType.
	Alarm uint8
	// End is set for a Delete of a range.
	Key, End Key
	// TTL is a Grant's, in seconds.
	TTL    int32
	Number int64
	Value  []byte
	Txn    *Txn
}

// Txn does Then if all its compares hold, and otherwise Else. Reads of the newest revision are left out of both.
type Txn struct {
	Compares   []Compare
	Then, Else []Op
}

// Compare is a condition on one key or, if End is set, on every key of a range.
type Compare struct {
	Key, End Key
	Target   etcdserverpb.Compare_CompareTarget
	Result   etcdserverpb.Compare_CompareResult
	Number   int64
	Value    []byte
}

// ExpectsRevision reports whether c is the compare that the API server uses: one key has this mod revision, or is absent.
func (c *Compare) ExpectsRevision() bool {
	return c.End == 0 && c.Result == etcdserverpb.Compare_EQUAL &&
		(c.Target == etcdserverpb.Compare_MOD || (c.Number == 0 && (c.Target == etcdserverpb.Compare_CREATE || c.Target == etcdserverpb.Compare_VERSION)))
}
