package etcdstore

import (
	"context"
	"fmt"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// Limits is a source that can tell, by reading alone, what it would refuse to store.
type Limits interface {
	// CanPut reports whether a value of size bytes fits in one request.
	CanPut(ctx context.Context, key string, size int) (bool, error)
	// Quota is the database size at which NOSPACE is raised, or 0 if there is none. It fails if no member tells.
	Quota(ctx context.Context) (int64, error)
}

const (
	// transportAllowance is what etcd's gRPC server accepts beyond --max-request-bytes.
	transportAllowance = 512 << 10
	// putOverhead is what a guarded put takes in etcd's log besides its value and two copies of its key.
	putOverhead = 64
	// surelyFits needs no probe: an API server could not run with a lower limit.
	surelyFits = 16 << 10
)

// requestLimit narrows down --max-request-bytes, which no call returns.
type requestLimit struct {
	mu sync.Mutex
	// fits is the largest size that etcd has accepted. exceeds is the smallest that it has refused, or 0.
	fits, exceeds int
}

// CanPut implements [Limits]. It sends a read of that size, which the server's transport refuses just as it would the write.
func (l *Live) CanPut(ctx context.Context, key string, size int) (bool, error) {
	size += 2*len(key) + putOverhead
	l.limit.mu.Lock()
	defer l.limit.mu.Unlock()
	// Asking for twice as much first spares a request for each of many slightly larger values.
	for _, probe := range []int{2 * size, size} {
		if size <= max(l.limit.fits, surelyFits) || (l.limit.exceeds > 0 && probe >= l.limit.exceeds) {
			continue
		}
		switch err := l.member().sendPadded(ctx, key, probe+transportAllowance); {
		case tooLargeToSend(err):
			l.limit.exceeds = probe
		case err != nil:
			return false, fmt.Errorf("finding how large a request etcd takes: %w", err)
		default:
			l.limit.fits = probe
		}
	}
	return size <= max(l.limit.fits, surelyFits), nil
}

// sendPadded reads a key in a request of about that size. The padding is a field that no server knows: a long key would fail in an SQL query.
func (m *link) sendPadded(ctx context.Context, key string, size int) error {
	const unknownField = 1000
	request := &etcdserverpb.RangeRequest{Key: []byte(key), CountOnly: true, Serializable: m.leaderless}
	padding := protowire.AppendTag(nil, unknownField, protowire.BytesType)
	request.ProtoReflect().SetUnknown(protowire.AppendBytes(padding, make([]byte, size-len(key))))
	_, err := call(ctx, m, func(ctx context.Context) (*etcdserverpb.RangeResponse, error) {
		reply, err := clientv3.RetryKVClient(m.client).Range(ctx, request)
		return reply, clientv3.ContextError(ctx, err)
	})
	return err
}

// tooLargeToSend reports whether gRPC itself refused a message for its size. etcd's NOSPACE has the
// same code, but the client has already turned that into an error which is no gRPC status.
func tooLargeToSend(err error) bool { return status.Code(err) == codes.ResourceExhausted }

// Quota implements [Limits]. Members may have different ones, and the smallest is reached first.
func (l *Live) Quota(ctx context.Context) (smallest int64, _ error) {
	m := l.member()
	if m.kine {
		return 0, nil
	}
	now, err := m.status(ctx)
	if err != nil {
		return 0, err
	}
	smallest, err = m.quota(ctx, now)
	members, _ := l.ListMembers(ctx) // without them, the one in use decides
	for _, member := range members {
		if member.Quota > 0 && (smallest == 0 || member.Quota < smallest) {
			smallest = member.Quota
		}
	}
	if smallest > 0 {
		return smallest, nil
	}
	return 0, err
}
