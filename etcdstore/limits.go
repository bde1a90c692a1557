package etcdstore

import (
	"context"
	"fmt"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Limits is a source that can tell, by reading alone, what it would refuse to store.
type Limits interface {
	// CanPut reports whether a value of size bytes fits in one request.
	CanPut(ctx context.Context, key string, size int) (bool, error)
	// Quota is the database size at which NOSPACE is raised, or 0 if there is none.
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
		padded := key + strings.Repeat(" ", probe+transportAllowance-len(key))
		_, err := l.member().get(ctx, padded, clientv3.WithCountOnly())
		switch {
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

// tooLargeToSend reports whether gRPC itself refused a message for its size. etcd's NOSPACE has the
// same code, but the client has already turned that into an error which is no gRPC status.
func tooLargeToSend(err error) bool { return status.Code(err) == codes.ResourceExhausted }

const quotaMetric = "etcd_server_quota_backend_bytes"

// Quota implements [Limits]. Before 3.6 a member tells its quota only among its metrics.
func (l *Live) Quota(ctx context.Context) (int64, error) {
	now, err := l.Status(ctx)
	if err != nil || now.Quota > 0 || now.Kine {
		return now.Quota, err
	}
	series, err := l.member().metrics(ctx)
	return max(int64(series[quotaMetric]), 0), err
}
