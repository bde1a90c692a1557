package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// kine serves a part of etcd's API from an SQL database. This file and oldkine.go handle every way in which it differs from etcd.

// ErrKine means that a server is a kine that cannot be used through etcd's API.
var ErrKine = errors.New("this is kine, which imitates etcd on an SQL database")

const (
	// maxKineWatch is the most history to ask kine for. It sends all of it in one message.
	maxKineWatch = 100_000
	// kineRetains is the history that kine by default keeps through any compaction.
	kineRetains = 1000
)

// IsKine reports whether the server is kine, and not etcd.
func (l *Live) IsKine() bool { return l.member().kine }

// isKineSocket recognises kine without asking for its status. An old one reads every page of its database to answer that, which
// for a bloated one takes longer than a dial may.
func (m *link) isKineSocket(ctx context.Context) bool {
	if !strings.HasPrefix(m.endpoint, "unix") {
		return false
	}
	list, err := etcdserverpb.NewClusterClient(m.anonymous.ActiveConnection()).MemberList(ctx, &etcdserverpb.MemberListRequest{}, grpc.WaitForReady(false))
	return err == nil && isKines(list.Header)
}

// isKines reports whether a reply is kine's, which claims an etcd version, but has neither a cluster nor members.
func isKines(header *etcdserverpb.ResponseHeader) bool {
	return header.GetClusterId() == 0 && header.GetMemberId() == 0
}

// useKine makes m the only link, and finds out whether this kine can read any range of keys.
func (l *Live) useKine(ctx context.Context, m *link, given []*link) error {
	if len(given) > 1 {
		return fmt.Errorf("%s: %w, and nothing shows whether the other endpoints serve the same database: give just one endpoint", m.endpoint, ErrKine)
	}
	m.kine, l.links = true, []*link{m}
	// kine makes this key when it starts. An older release would look for a folder of that name.
	reply, err := m.get(ctx, healthKey, clientv3.WithRange(Prefix(healthKey).To))
	if err != nil {
		return fmt.Errorf("%s: %w, and it fails to read a range of keys: %w", m.endpoint, ErrKine, err)
	}
	if len(reply.Kvs) == 0 {
		return l.useKineDatabase(ctx, m)
	}
	return nil
}

func (l *Live) kineStatus(ctx context.Context, endpoint string, size int64) (Status, error) {
	oldest, err := l.Oldest(ctx)
	return Status{Endpoints: []string{endpoint}, Size: size, SizeInUse: size, Kine: true, Compacted: oldest, MaxTxnWrites: 1}, err
}

// IsKineBookkeeping reports whether a row of kine's table is kine's own bookkeeping rather than a key.
func IsKineBookkeeping(name string) bool {
	return strings.HasPrefix(name, "compact_rev_key") || strings.HasPrefix(name, "gap-")
}

func (m *link) isBookkeeping(key string) bool { return m.kine && IsKineBookkeeping(key) }

// textSpan holds the same keys as span, between bounds that an SQL server takes as text: UTF-8 with no zero byte.
func textSpan(span Span) Span {
	return Span{From: nextText(cmp.Or(span.From, "\x00")), To: nextText(cmp.Or(span.To, "\xff"))}
}

// nextText is the first valid UTF-8 string without a zero byte that does not sort before bound.
func nextText(bound string) string {
	for i := 0; i < len(bound); {
		r, size := utf8.DecodeRuneInString(bound[i:])
		if r != 0 && (r != utf8.RuneError || size > 1) {
			i += size
			continue
		}
		const firstSurrogate, surrogates = 0xd800, 0x800
		nth := func(n int) string {
			if n++; n >= firstSurrogate {
				n += surrogates
			}
			return string(rune(n))
		}
		return bound[:i] + nth(sort.Search(unicode.MaxRune-surrogates-1, func(n int) bool { return nth(n) >= bound[i:] }))
	}
	return bound
}

// commitToKine sends one of the three transactions that kine knows, each of which compares and writes a single key.
func (m *link) commitToKine(ctx context.Context, txn Txn) (int64, error) {
	if len(txn.Writes) != 1 {
		return 0, fmt.Errorf("%w: kine writes one key at a time", ErrRejected)
	}
	write, guards := txn.Writes[0], txn.Guards
	if write.Delete {
		if write.ModRevision == 0 {
			return 0, fmt.Errorf("%w: kine would take a delete of an absent key for an unguarded one", ErrRejected)
		}
		// kine reports success for deleting a key that it has no row for, so the key is read first.
		guards = append(slices.Clone(guards), write.Guard)
	}
	if held, err := m.guardsHold(ctx, guards); !held {
		return 0, cmp.Or(err, ErrMismatch)
	}
	if write.ModRevision == 0 {
		return m.commit(ctx, Txn{Writes: txn.Writes})
	}
	return m.commit(ctx, Txn{Writes: txn.Writes}, clientv3.OpGet(write.Key))
}

// isKineLease tells kine's leases from etcd's, which a backup may hold. A kine lease never expires,
// and its ID is simply its keys' time to live in seconds.
func isKineLease(lease int64) bool { return lease > 0 && lease <= math.MaxInt32 }

// RebuildKine gathers a view of kine's keys, to be written as an etcd snapshot.
func RebuildKine(ctx context.Context, view View) (*Rebuilt, error) {
	return Rebuild(ctx, view, nil, func(lease int64) int64 { return lease })
}

// KeptHistoryError means that kine was asked to compact, and did not, or not all the way.
type KeptHistoryError struct {
	// Revisions is how much history it still has. Began is set if it dropped some.
	Revisions int64
	Began     bool
}

func (e *KeptHistoryError) Error() string {
	if e.Began {
		return fmt.Sprintf("kine stopped compacting with %d revisions of history left, as it does when a batch takes longer than its timeout", e.Revisions)
	}
	return fmt.Sprintf("kine compacted nothing, and has %d revisions of history: it ignores the request while it has a timer of its own, "+
		"and gives up on a batch that takes longer than its timeout", e.Revisions)
}

// checkKineCompacted fails if kine has kept its history, which began at before. kine answers a request to compact with success, whatever it did.
func (l *Live) checkKineCompacted(ctx context.Context, before, asked int64) error {
	oldest, err := l.Oldest(ctx)
	if err == nil && asked-oldest > kineRetains {
		return &KeptHistoryError{Revisions: asked - oldest, Began: oldest > before}
	}
	return err
}
