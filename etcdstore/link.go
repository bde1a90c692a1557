package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/connectivity"
)

// link is one connection, and so reaches one member even through a TCP load balancer.
// etcd's own client sends each request to the next member in turn, which mixes the answers of members that disagree.
type link struct {
	endpoint string
	client   *clientv3.Client
	// anonymous sends no login token. If no user was given, it is the same as client.
	anonymous *clientv3.Client
	config    clientv3.Config
	timeout   time.Duration
	via       Via
	// leaderless is set if the member has no leader. Its reads are then serializable, so that they do not wait for one.
	leaderless bool
	kine       bool
	// database is the SQLite file of a kine that cannot read a range of keys, and otherwise nil.
	database Source
	// unresponsive is set from a request that timed out until the next one that succeeds.
	unresponsive atomic.Bool
	// alarmsDenied is set if the member tells this user nothing of its alarms.
	alarmsDenied atomic.Bool
	// metricsURLs may serve its metrics, if the endpoint does not.
	metricsURLs []string

	quotaOnce      sync.Once
	quotaInMetrics int64
	quotaErr       error
}

func (m *link) close() (err error) {
	if m.database != nil {
		err = m.database.Close()
	}
	if m.client == m.anonymous {
		return errors.Join(err, m.client.Close())
	}
	return errors.Join(err, m.client.Close(), m.anonymous.Close())
}

// answers reports whether the member is believed to be up. It sends nothing.
func (m *link) answers() bool {
	// Idle is no sign of failure: it follows only a long pause, whereas gRPC redials a broken connection at once.
	state := m.client.ActiveConnection().GetState()
	return !m.unresponsive.Load() && (state == connectivity.Ready || state == connectivity.Idle)
}

// call bounds one request, and puts etcd's errors in this package's terms.
func call[T any](ctx context.Context, m *link, request func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	reply, err := request(bounded)
	switch {
	case err == nil:
		m.unresponsive.Store(false)
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, rpctypes.ErrCompacted):
		err = ErrCompacted
	case errors.Is(err, rpctypes.ErrFutureRev):
		err = ErrFutureRevision
	case errors.Is(err, rpctypes.ErrUserEmpty):
		err = fmt.Errorf("%w: %w", ErrLoginNeeded, err)
	case bounded.Err() != nil:
		m.unresponsive.Store(true)
		err = fmt.Errorf("etcd did not answer within %s: %w", m.timeout, context.DeadlineExceeded)
	case errors.Is(err, rpctypes.ErrTimeout), errors.Is(err, rpctypes.ErrNoLeader):
		m.unresponsive.Store(true)
	}
	return reply, err
}

// maintenance uses the link's own connection. The client's maintenance calls would each open another, perhaps to another member.
func (m *link) maintenance() etcdserverpb.MaintenanceClient {
	return clientv3.RetryMaintenanceClient(m.client, m.client.ActiveConnection())
}

// memberList is the list as this member knows it, and so needs no quorum.
func (m *link) memberList(ctx context.Context) (*clientv3.MemberListResponse, error) {
	return call(ctx, m, func(ctx context.Context) (*clientv3.MemberListResponse, error) {
		return m.client.MemberList(ctx, clientv3.WithSerializable())
	})
}

func (m *link) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	if m.leaderless {
		options = append(options, clientv3.WithSerializable())
	}
	return call(ctx, m, func(ctx context.Context) (*clientv3.GetResponse, error) { return m.client.Get(ctx, key, options...) })
}

// healthKey need not exist. It lies under the usual prefix for the sake of users who may read nothing else.
const healthKey = "/registry/health"

// ping makes the cheapest possible read at a revision, which fails if that is compacted. It returns the member's newest revision.
func (m *link) ping(ctx context.Context, revision int64) (int64, error) {
	reply, err := m.get(ctx, healthKey, clientv3.WithCountOnly(), clientv3.WithRev(revision))
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}
