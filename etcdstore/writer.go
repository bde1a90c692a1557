package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// What one transaction may hold under etcd's default limits, with room to spare for framing.
const (
	MaxTxnGuards = 128
	MaxTxnBytes  = 1 << 20
)

var (
	// ErrMismatch means that a key or lease was not as the transaction expected. Nothing was written.
	ErrMismatch = errors.New("a key changed since it was read")
	// ErrRejected means that etcd turned the transaction down before applying it. Nothing was written.
	ErrRejected = errors.New("etcd rejected the transaction")
)

// Guard expects a key at a mod revision, or absent if that is 0.
type Guard struct {
	Key         string
	ModRevision int64
}

// Write puts or deletes one key, provided that its guard holds. There is no unguarded write, and none of a range.
type Write struct {
	Guard
	Delete bool
	Value  []byte
	Lease  int64
}

// Txn is writes that happen together or not at all. Guards cover keys that are relied on but not written.
type Txn struct {
	Writes []Write
	Guards []Guard
}

// Server is a source that can be changed.
type Server interface {
	Source
	Leases
	// Commit returns the revision that the transaction made. After any error other than
	// ErrMismatch and ErrRejected it may or may not have been applied: read again to learn which.
	Commit(ctx context.Context, txn Txn) (int64, error)
	Snapshot(ctx context.Context) (io.ReadCloser, error)
}

// Commit implements [Server].
func (l *Live) Commit(ctx context.Context, txn Txn) (int64, error) {
	m := l.member()
	if m.kine {
		return m.commitToKine(ctx, txn)
	}
	revision, err := m.commit(ctx, txn)
	if errors.Is(err, rpctypes.ErrNoSpace) && !slices.ContainsFunc(txn.Writes, func(w Write) bool { return !w.Delete }) {
		return m.deleteOverQuota(ctx, txn)
	}
	return revision, err
}

// commit sends one transaction. otherwise is what it reads if a guard fails.
func (m *link) commit(ctx context.Context, txn Txn, otherwise ...clientv3.Op) (int64, error) {
	var compares []clientv3.Cmp
	var ops []clientv3.Op
	expect := func(g Guard) {
		compares = append(compares, clientv3.Compare(clientv3.ModRevision(g.Key), "=", g.ModRevision))
	}
	for _, g := range txn.Guards {
		expect(g)
	}
	for _, w := range txn.Writes {
		expect(w.Guard)
		if w.Delete {
			ops = append(ops, clientv3.OpDelete(w.Key))
		} else {
			ops = append(ops, clientv3.OpPut(w.Key, string(w.Value), clientv3.WithLease(clientv3.LeaseID(w.Lease))))
		}
	}
	reply, err := call(ctx, m, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return m.client.Txn(ctx).If(compares...).Then(ops...).Else(otherwise...).Commit()
	})
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return 0, fmt.Errorf("%w: its lease expired", ErrMismatch)
	case errors.Is(err, rpctypes.ErrTooManyOps), errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, rpctypes.ErrPermissionDenied),
		errors.Is(err, rpctypes.ErrDuplicateKey), errors.Is(err, rpctypes.ErrCorrupt), tooLargeToSend(err):
		return 0, fmt.Errorf("%w: %w", ErrRejected, err)
	case err != nil:
		return 0, err
	case !reply.Succeeded:
		return 0, ErrMismatch
	}
	return reply.Header.Revision, nil
}

// guardsHold checks guards by reading their keys, for a server that cannot compare them within the write.
func (m *link) guardsHold(ctx context.Context, guards []Guard) (bool, error) {
	for _, guard := range guards {
		// The value is read too, as older releases of kine refuse to leave it out.
		reply, err := m.get(ctx, guard.Key)
		if err != nil {
			return false, err
		}
		var found int64
		if len(reply.Kvs) > 0 {
			found = reply.Kvs[0].ModRevision
		}
		if found != guard.ModRevision {
			return false, nil
		}
	}
	return true, nil
}

// LeaseAlive implements [Server].
func (l *Live) LeaseAlive(ctx context.Context, lease int64) (bool, error) {
	m := l.member()
	if m.kine {
		return isKineLease(lease), nil
	}
	reply, err := call(ctx, m, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return m.client.TimeToLive(ctx, clientv3.LeaseID(lease))
	})
	if err != nil {
		return false, fmt.Errorf("looking up lease %x: %w", lease, err)
	}
	return reply.TTL > 0, nil
}
