// Package etcdstore reads and writes etcd keys, and knows nothing of Kubernetes.
//
// A [Source] is a place that holds keys: live etcd ([Dial]) or a database file ([OpenFile]).
// A [View] is a source pinned at one revision, so that everything read through it was true at
// the same moment. Only [Live] can write, and only in transactions that name the revision they
// expect of every key.
package etcdstore

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrCompacted means that the revision asked for is older than the history that is kept.
	ErrCompacted = errors.New("the revision has been compacted")
	// ErrFutureRevision means that the source has not reached the revision asked for.
	ErrFutureRevision = errors.New("the revision is in the future")
	// ErrStop from a visitor ends a walk early and without an error.
	ErrStop = errors.New("stop walking")
)

// KeyValue is one key at one revision. Value must not be modified, and is valid until its source is closed.
type KeyValue struct {
	Key            string
	Value          []byte
	CreateRevision int64
	ModRevision    int64
	Version        int64
	Lease          int64
}

// Event is a put or a deletion. A deletion has only Key and ModRevision.
type Event struct {
	KeyValue
	Deleted bool
}

// Span is the keys from From up to, but not including, To. An empty To has no end, so the zero Span is every key.
type Span struct{ From, To string }

// Prefix is the span of keys that start with prefix.
func Prefix(prefix string) Span {
	end := []byte(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) > 0 {
		end[len(end)-1]++
	}
	return Span{From: prefix, To: string(end)}
}

// Only is the span that holds just key.
func Only(key string) Span { return Span{From: key, To: key + "\x00"} }

// String completes "the keys ...".
func (s Span) String() string {
	switch {
	case s.To == "":
		return fmt.Sprintf("from %q on", s.From)
	case s == Prefix(s.From):
		return fmt.Sprintf("that start with %q", s.From)
	}
	return fmt.Sprintf("from %q up to %q", s.From, s.To)
}

// Contains reports whether key lies in the span.
func (s Span) Contains(key string) bool { return key >= s.From && (s.To == "" || key < s.To) }

// View is a source at one revision. It is safe for concurrent use.
type View interface {
	Revision() int64
	// Get returns nil if the key does not exist.
	Get(ctx context.Context, key string) (*KeyValue, error)
	// Walk visits the keys in span, in order.
	Walk(ctx context.Context, span Span, visit func(KeyValue) error) error
	// Keys is Walk without the values.
	Keys(ctx context.Context, span Span, visit func(key string) error) error
	// History visits, oldest first, the changes in span that are newer than the revision after
	// and no newer than the view. It fails with ErrCompacted if after is below [Source.Oldest].
	History(ctx context.Context, span Span, after int64, visit func(Event) error) error
}

// Source is a place that holds keys and their recent history.
type Source interface {
	// View pins a revision; 0 means the newest.
	View(ctx context.Context, revision int64) (View, error)
	// Oldest is the oldest revision that can be viewed: the compaction point, or 1.
	Oldest(ctx context.Context) (int64, error)
	Status(ctx context.Context) (Status, error)
	Close() error
}

// Alarm is a condition that etcd raises about itself.
type Alarm string

// The alarms that etcd has.
const (
	AlarmNoSpace Alarm = "NOSPACE"
	AlarmCorrupt Alarm = "CORRUPT"
)

// Status describes a source as a whole.
type Status struct {
	// Endpoints are the members that answered. A file has none.
	Endpoints []string
	// ClusterID is etcd's own. It is a hash of the first members' peer URLs, so a copy that runs elsewhere usually has another.
	ClusterID uint64
	// Version is etcd's own, if known.
	Version string
	// Size is the database's size in bytes, and SizeInUse the part that is not free pages.
	Size, SizeInUse int64
	// Quota is 0 if it is not known.
	Quota  int64
	Alarms []Alarm
	// NoQuorum means that one member is answering alone, so its data may be stale.
	NoQuorum bool
	// Sandbox is set for a throwaway etcd, which no control plane uses.
	Sandbox bool
	// Kine is set if the keys are kept in an SQL database. Compacted is then the revision at which its history begins.
	Kine      bool
	Compacted int64
	// MaxTxnWrites is how many keys one transaction may write, or 0 if only [MaxTxnGuards] limits that.
	// Where it is 1, the transaction's other guards are checked just before the write, and not within it.
	MaxTxnWrites int
}

// Live reports whether the source is a running etcd.
func (s Status) Live() bool { return len(s.Endpoints) > 0 }

// IgnoreStop returns nil for [ErrStop], and any other error as it is. A walk passes its visitor's error through it.
func IgnoreStop(err error) error {
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}
