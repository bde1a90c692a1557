package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// kine serves a part of etcd's API from an SQL database. This file handles every way in which it differs from etcd.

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

// useKine makes m the only link, after checking that this kine can read any range of keys. Older
// releases treat every range as a folder, and silently return too few keys.
func (l *Live) useKine(ctx context.Context, m *link, given []*link) error {
	if len(given) > 1 {
		return fmt.Errorf("%s: %w, and nothing shows whether the other endpoints serve the same database: give just one endpoint", m.endpoint, ErrKine)
	}
	m.kine, l.links = true, []*link{m}
	// kine makes this key when it starts. An older release would look for a folder of that name.
	reply, err := m.get(ctx, healthKey, clientv3.WithRange(Prefix(healthKey).To))
	if err == nil && len(reply.Kvs) == 0 {
		err = errors.New("it does not find its own key " + healthKey)
	}
	if err != nil {
		return fmt.Errorf("%s: %w, in a release that cannot read a range of keys: %w", m.endpoint, ErrKine, err)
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

// kineSnapshot streams an ordinary etcd snapshot of the newest revision. It has no history.
func (l *Live) kineSnapshot(ctx context.Context) (io.ReadCloser, error) {
	var database *Rebuilt
	if err := RetryCompacted(func() error {
		view, err := l.View(ctx, 0)
		if err == nil {
			database, err = RebuildKine(ctx, view)
		}
		return err
	}); err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	stream := &builtStream{PipeReader: reader, done: make(chan struct{})}
	go func() {
		defer close(stream.done)
		_ = writer.CloseWithError(database.WriteSnapshot(ctx, writer, os.TempDir()))
	}()
	return stream, nil
}

// builtStream waits on closing until its builder has removed its temporary file.
type builtStream struct {
	*io.PipeReader
	done chan struct{}
}

func (s *builtStream) Close() error {
	err := s.PipeReader.Close()
	<-s.done
	return err
}

// checkKineCompacted fails if kine has kept its history. kine answers a request to compact with success, whatever it did.
func (l *Live) checkKineCompacted(ctx context.Context, asked int64) error {
	oldest, err := l.Oldest(ctx)
	if err == nil && asked-oldest > kineRetains {
		return fmt.Errorf("kine still has %d revisions of history. It ignores the request if it compacts on a timer of its own, and gives up on a batch "+
			"that takes longer than KINE_COMPACT_TIMEOUT: its log says which", asked-oldest)
	}
	return err
}
