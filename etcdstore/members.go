package etcdstore

import (
	"cmp"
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
	// MemberUnreachable does not, but every member that does is connected to it.
	MemberUnreachable MemberState = "unreachable"
	// MemberDown does not answer, and a member that does is not connected to it.
	MemberDown MemberState = "down"
	// MemberUnknown does not answer, and the others do not tell whether they are connected to it.
	MemberUnknown MemberState = "unknown"
)

// Member is one member of a live cluster. Of one that cannot be reached, only what the member list says is known.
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

// triesPerMember bounds the connections that are made to find every member behind a load balancer.
// An endpoint that leads to the same member that many times in a row is taken not to be a load balancer.
const triesPerMember = 4

// roster finds a connection to each member: at the endpoints that were given, and then at those that members advertise.
// It looks once, so that a member that is away costs one dial timeout.
func (l *Live) roster(ctx context.Context) ([]Member, error) {
	l.rosterMu.Lock()
	defer l.rosterMu.Unlock()
	if l.listed != nil {
		return slices.Clone(l.listed), nil
	}
	list, err := l.member().memberList(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing etcd's members: %w", err)
	}
	members := make([]Member, len(list.Members))
	for i, listed := range list.Members {
		members[i] = Member{
			ID: listed.ID, Name: cmp.Or(listed.Name, fmt.Sprintf("%x", listed.ID)), Learner: listed.IsLearner,
			Endpoint: strings.Join(listed.ClientURLs, ","), Failure: "it has never started",
		}
	}
	search := &memberSearch{live: l, cluster: list.Header.GetClusterId(), members: members}
	for _, m := range l.usable() {
		search.identify(ctx, m)
	}
	var running sync.WaitGroup
	for i, listed := range list.Members {
		running.Go(func() { search.tryAdvertised(ctx, i, listed.ClientURLs) })
	}
	running.Wait()
	for _, m := range l.usable() {
		search.tryAsBalancer(ctx, m)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	l.listed = members
	return slices.Clone(members), nil
}

type memberSearch struct {
	live    *Live
	cluster uint64
	mu      sync.Mutex
	members []Member
}

// identify records a link as the way to the member that answers on it, unless one is recorded already.
// It returns that member's ID, or 0 if none of this cluster answers.
func (s *memberSearch) identify(ctx context.Context, m *link) uint64 {
	status, err := m.status(ctx)
	if err != nil || status.Header.GetClusterId() != s.cluster {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.members {
		if member := &s.members[i]; member.ID == status.Header.GetMemberId() && member.link == nil {
			member.link, member.Endpoint = m, m.endpoint
		}
	}
	return status.Header.GetMemberId()
}

func (s *memberSearch) missing(i int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[i].link == nil
}

func (s *memberSearch) tryAdvertised(ctx context.Context, i int, endpoints []string) {
	for _, endpoint := range endpoints {
		if !s.missing(i) {
			return
		}
		failure := "another server answers at " + endpoint
		if m, err := s.live.connect(ctx, endpoint); err != nil {
			failure = err.Error()
		} else {
			s.identify(ctx, m)
		}
		s.members[i].Failure = failure
	}
}

// tryAsBalancer connects to a given endpoint again and again: a TCP load balancer hands each connection to another member.
func (s *memberSearch) tryAsBalancer(ctx context.Context, given *link) {
	seen := map[uint64]bool{}
	for try := 0; try < triesPerMember || (len(seen) > 1 && try < triesPerMember*len(s.members)); try++ {
		if !slices.ContainsFunc(s.members, func(m Member) bool { return m.link == nil }) {
			return
		}
		m, err := s.live.connect(ctx, given.endpoint)
		if err != nil {
			return
		}
		seen[s.identify(ctx, m)] = true
	}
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
		judgeAbsent(ctx, members)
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
		if m.Revision, err = m.link.touch(ctx, 0); err != nil {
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
		return nil, fmt.Errorf("%s now leads to another member than %s", m.Endpoint, m.Name)
	}
	return status, err
}

// judgeAbsent asks the members that answer whether they hear from those that do not. Only their metrics tell.
// It takes the word of all of them: one that joined a running cluster can go on counting a dead peer as active.
func judgeAbsent(ctx context.Context, members []Member) {
	// activePeers has, for each member that told, the names of its series for the peers that it is connected to.
	var activePeers []string
	for _, m := range members {
		if m.link == nil {
			continue
		}
		series, err := m.link.metrics(ctx)
		if err != nil {
			continue
		}
		active := ""
		for name, value := range series {
			if value > 0 && strings.HasPrefix(name, "etcd_network_active_peers{") {
				active += name
			}
		}
		activePeers = append(activePeers, active)
	}
	for i, m := range members {
		lostBy := func(active string) bool { return !strings.Contains(active, fmt.Sprintf(`"%x"`, m.ID)) }
		switch {
		case m.State == MemberReachable || len(activePeers) == 0:
		case slices.ContainsFunc(activePeers, lostBy):
			members[i].State = MemberDown
		default:
			members[i].State = MemberUnreachable
		}
	}
}
