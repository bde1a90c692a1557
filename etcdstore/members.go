package etcdstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// MemberState is what is known of whether a member runs.
type MemberState string

// The states.
const (
	// MemberReachable answers from here.
	MemberReachable MemberState = "reachable"
	// MemberUnreachable does not answer, but every member that answers is connected to it.
	MemberUnreachable MemberState = "unreachable"
	// MemberDown does not answer, and at least one member that answers is not connected to it.
	MemberDown MemberState = "down"
	// MemberUnknown does not answer, and the others do not tell whether they are connected to it.
	MemberUnknown MemberState = "unknown"
)

// Member is one member of a live cluster. If it cannot be reached, it has only the fields that the member list gives.
type Member struct {
	Name, Endpoint  string
	Leader          bool
	Size, SizeInUse int64

	ID      uint64
	Learner bool
	State   MemberState
	// Failure is why it cannot be reached.
	Failure string
	Version string
	// Revision is its newest. AppliedIndex is the last Raft entry that it has applied.
	Revision     int64
	AppliedIndex uint64
	// Quota is 0 if it is not known.
	Quota int64
	// CertificateExpires is zero without TLS.
	CertificateExpires time.Time

	link *link
}

// ListMembers describes every member of the cluster, by name, as it is now. It needs no quorum.
func (l *Live) ListMembers(ctx context.Context) ([]Member, error) {
	members, err := l.roster(ctx)
	if err != nil {
		return nil, err
	}
	var running sync.WaitGroup
	for i := range members {
		running.Go(func() { members[i].describe(ctx) })
	}
	running.Wait()
	if slices.ContainsFunc(members, func(m Member) bool { return m.State != MemberReachable }) {
		classifyAbsent(ctx, members)
	}
	return members, ctx.Err()
}

func (m *Member) describe(ctx context.Context) {
	if m.State = MemberUnknown; m.link == nil {
		return
	}
	var server peer.Peer
	status, err := m.ownStatus(ctx, grpc.Peer(&server))
	if err != nil {
		m.link, m.Failure = nil, err.Error()
		return
	}
	m.State, m.Failure, m.Leader, m.Version = MemberReachable, "", m.ID != 0 && status.Leader == m.ID, status.Version
	m.Revision, m.AppliedIndex = status.Header.GetRevision(), status.RaftAppliedIndex
	m.Size, m.SizeInUse, m.Quota = status.DbSize, status.DbSizeInUse, max(status.DbSizeQuota, 0)
	if m.link.kine {
		// Its status has no revision, and the version of the etcd that it imitates.
		m.Version, m.SizeInUse = "", m.Size
		if m.Revision, err = m.link.ping(ctx, 0); err != nil {
			m.State, m.Failure = MemberUnknown, err.Error()
		}
	} else if m.Quota == 0 {
		series, _ := m.link.metrics(ctx) // without them the quota stays unknown
		m.Quota = max(int64(series[quotaMetric]), 0)
	}
	if secure, ok := server.AuthInfo.(credentials.TLSInfo); ok && len(secure.State.PeerCertificates) > 0 {
		m.CertificateExpires = secure.State.PeerCertificates[0].NotAfter
	}
}

// ownStatus fails if a broken connection has been made again to another member behind the same address.
func (m *Member) ownStatus(ctx context.Context, options ...grpc.CallOption) (*etcdserverpb.StatusResponse, error) {
	status, err := m.link.status(ctx, options...)
	if err == nil && status.Header.GetMemberId() != m.ID {
		return nil, fmt.Errorf("%s now leads to a member other than %s", m.Endpoint, m.Name)
	}
	return status, err
}

// classifyAbsent decides whether each member that does not answer is down or merely unreachable from here. Only the other
// members' metrics show that. A member counts as running only if all of them are connected to it, because one that joined
// a running cluster can go on counting a dead peer as active.
func classifyAbsent(ctx context.Context, members []Member) {
	var reports []map[string]float64
	for _, m := range members {
		if m.link == nil {
			continue
		}
		if series, err := m.link.metrics(ctx); err == nil {
			reports = append(reports, series)
		}
	}
	for i, m := range members {
		switch {
		case m.State == MemberReachable || len(reports) == 0:
		case slices.ContainsFunc(reports, func(series map[string]float64) bool { return !hasActivePeer(series, m.ID) }):
			members[i].State = MemberDown
		default:
			members[i].State = MemberUnreachable
		}
	}
}

// hasActivePeer reports whether a member's metrics show a connection to the member with that ID.
func hasActivePeer(series map[string]float64, id uint64) bool {
	label := fmt.Sprintf(`"%x"`, id)
	for name, value := range series {
		if value > 0 && strings.HasPrefix(name, "etcd_network_active_peers{") && strings.Contains(name, label) {
			return true
		}
	}
	return false
}
