package archive

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"maps"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Digest is the same for two states only if they have the same keys, with the same values from the same revisions.
type Digest [16]byte

// Entry is all of a key but its value.
type Entry struct {
	CreateRevision, ModRevision, Version, Lease int64
	Digest                                      Digest
}

// Ledger follows a cluster's state without holding its values.
type Ledger struct {
	Revision int64
	Digest   Digest
	Keys     map[string]Entry
}

// LedgerOf reads a view.
func LedgerOf(ctx context.Context, view etcdstore.View) (*Ledger, error) {
	l := &Ledger{Keys: map[string]Entry{}}
	err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		kv.Key = strings.Clone(kv.Key)
		l.Apply(etcdstore.Event{KeyValue: kv})
		return nil
	})
	l.Revision = view.Revision()
	return l, err
}

// Apply takes the next event.
func (l *Ledger) Apply(e etcdstore.Event) {
	l.Revision = e.ModRevision
	l.Digest.toggle(l.Keys[e.Key].Digest)
	if e.Deleted {
		delete(l.Keys, e.Key)
		return
	}
	entry := Entry{e.CreateRevision, e.ModRevision, e.Version, e.Lease, DigestOf(e.KeyValue)}
	l.Keys[e.Key] = entry
	l.Digest.toggle(entry.Digest)
}

// After is a copy with more events applied.
func (l *Ledger) After(events []etcdstore.Event) *Ledger {
	next := &Ledger{Revision: l.Revision, Digest: l.Digest, Keys: maps.Clone(l.Keys)}
	for _, e := range events {
		next.Apply(e)
	}
	return next
}

func (d *Digest) toggle(other Digest) { subtle.XORBytes(d[:], d[:], other[:]) }

// DigestOf is one key's share of a state's digest.
func DigestOf(kv etcdstore.KeyValue) Digest {
	sum := sha256.New()
	sum.Write(binary.AppendVarint(binary.AppendVarint(nil, kv.ModRevision), int64(len(kv.Key))))
	sum.Write([]byte(kv.Key))
	sum.Write(kv.Value)
	return Digest(sum.Sum(nil))
}

// FirstDifference is the first key that two ledgers do not have alike, or empty.
func (l *Ledger) FirstDifference(other *Ledger) (first string) {
	for _, keys := range []map[string]Entry{l.Keys, other.Keys} {
		for key := range keys {
			if l.Keys[key] != other.Keys[key] && (first == "" || key < first) {
				first = key
			}
		}
	}
	return first
}
