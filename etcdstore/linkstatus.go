package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// DefaultQuota is etcd's own.
const DefaultQuota = 2 << 30

// someLeader stands for a leader whose ID is not known.
const someLeader = math.MaxUint64

func (m *link) status(ctx context.Context, options ...grpc.CallOption) (*etcdserverpb.StatusResponse, error) {
	if m.database != nil {
		return m.databaseStatus(ctx)
	}
	reply, err := call(ctx, m, func(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
		reply, err := m.maintenance().Status(ctx, &etcdserverpb.StatusRequest{}, options...)
		return reply, clientv3.ContextError(ctx, err)
	})
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		reply, err = m.statusWithoutRoot(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("asking %s for its status: %w", m.endpoint, err)
	}
	return reply, nil
}

// statusWithoutRoot pieces a status together from what any user may ask, as etcd 3.6.0 to 3.6.11 give theirs only to root.
// It has no raft indexes. Without the metrics it has no version, sizes or quota either.
func (m *link) statusWithoutRoot(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	list, err := m.memberList(ctx)
	if err != nil {
		return nil, err
	}
	id := list.Header.GetMemberId()
	status := &etcdserverpb.StatusResponse{Header: list.Header, RaftTerm: list.Header.GetRaftTerm()}
	for _, member := range list.Members {
		status.IsLearner = status.IsLearner || (member.ID == id && member.IsLearner)
	}
	if status.IsLearner {
		return status, nil
	}
	// A member without a leader refuses this at once, before it looks at permissions.
	read, err := m.get(clientv3.WithRequireLeader(ctx), healthKey, clientv3.WithCountOnly(), clientv3.WithSerializable())
	switch {
	case errors.Is(err, rpctypes.ErrNoLeader):
	case err == nil:
		status.Leader, status.Header.Revision = someLeader, read.Header.GetRevision()
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		status.Leader = someLeader
	default:
		return nil, err
	}
	page, _ := m.metrics(ctx, id) // see above
	if page["etcd_server_is_leader"] > 0 {
		status.Leader = id
	}
	status.Version = page.label("etcd_server_version", "server_version")
	status.DbSize = int64(page["etcd_mvcc_db_total_size_in_bytes"])
	status.DbSizeInUse = int64(page["etcd_mvcc_db_total_size_in_use_in_bytes"])
	status.DbSizeQuota = int64(page[quotaMetric])
	if status.Leader == 0 {
		return status, nil // the list of alarms needs a quorum
	}
	alarms, err := call(ctx, m, m.client.AlarmList)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		m.alarmsDenied.Store(true)
		return status, nil
	} else if err != nil {
		return nil, err
	}
	for _, alarm := range alarms.Alarms {
		status.Errors = append(status.Errors, alarm.GetAlarm().String())
	}
	return status, nil
}

// quota is the one of the member that gave the status, or 0 if it has none. It fails if the member does not tell.
func (m *link) quota(ctx context.Context, status *etcdserverpb.StatusResponse) (int64, error) {
	switch {
	case m.kine:
		return 0, nil
	case status.DbSizeQuota != 0:
		return max(status.DbSizeQuota, 0), nil
	case strings.HasPrefix(status.Version, "3.6."):
		// Up to 3.6.5, a status has the flag's own value, which is 0 for the default.
		return DefaultQuota, nil
	}
	// Before 3.6 it is only among the metrics. They are long, and a quota changes only with a restart.
	m.quotaOnce.Do(func() {
		var page metricsPage
		page, m.quotaErr = m.metrics(ctx, status.Header.GetMemberId())
		m.quotaInMetrics = max(int64(page[quotaMetric]), 0)
	})
	return m.quotaInMetrics, m.quotaErr
}
