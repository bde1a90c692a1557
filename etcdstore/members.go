package etcdstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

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
	// Peers are the URLs at which the others look for it.
	Peers []Port
	// NeverStarted is set for one that was added, and has not joined. It has no name, so Name is its ID.
	NeverStarted bool
	// Leaderless is set if it answers, and knows of no leader.
	Leaderless bool
	// Failure is why it cannot be reached.
	Failure string
	Version string
	// Revision is its newest. AppliedIndex is the last Raft entry that it has applied.
	Revision     int64
	AppliedIndex uint64
	// Quota is 0 if there is none, or if it is not known. Untold names what the member does not tell this user.
	Quota  int64
	Untold []string
	// Certificate is the one that it shows to clients. It is nil without TLS.
	Certificate *Certificate

	link *link
}

// ListedMember is a member as a list of them gives it.
func ListedMember(id uint64, name string, learner bool, clientURLs, peerURLs []string) Member {
	m := Member{ID: id, Name: name, Learner: learner, Endpoint: strings.Join(clientURLs, ","), State: MemberUnknown}
	if name == "" {
		m.Name, m.NeverStarted, m.Failure = fmt.Sprintf("%x", id), true, "it has never started"
	}
	for _, address := range peerURLs {
		m.Peers = append(m.Peers, Port{URL: address})
	}
	return m
}

// PeerURLs are the URLs of Peers.
func (m Member) PeerURLs() []string {
	urls := []string{}
	for _, peer := range m.Peers {
		urls = append(urls, peer.URL)
	}
	return urls
}

// Listens reports whether one of its peer URLs is known to take connections.
func (m Member) Listens() bool {
	return slices.ContainsFunc(m.Peers, func(p Port) bool { return p.State == PortOpen })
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
	m.Size, m.SizeInUse = status.DbSize, status.DbSizeInUse
	m.Leaderless = status.Leader == 0 && !m.link.kine
	if m.Quota, err = m.link.quota(ctx, status); err != nil {
		m.Untold = append(m.Untold, "quota")
	}
	if m.link.alarmsDenied.Load() {
		m.Untold = append(m.Untold, "alarms")
	}
	if m.link.kine {
		// Its status has no revision, and the version of the etcd that it imitates.
		m.Version, m.SizeInUse = "", m.Size
		m.Peers = nil
		if m.Revision, err = m.link.ping(ctx, 0); err != nil {
			m.State, m.Failure = MemberUnknown, err.Error()
		}
	}
	if secure, ok := server.AuthInfo.(credentials.TLSInfo); ok && len(secure.State.PeerCertificates) > 0 {
		m.Certificate = new(describeCertificate("member "+m.Name, secure.State.PeerCertificates[0]))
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
	var reports []metricsPage
	for _, m := range members {
		if m.link == nil {
			continue
		}
		if page, err := m.link.metrics(ctx, m.ID); err == nil {
			reports = append(reports, page)
		}
	}
	for i, m := range members {
		switch {
		case m.State == MemberReachable || len(reports) == 0:
		case slices.ContainsFunc(reports, func(page metricsPage) bool { return !page.hasActivePeer(m.ID) }):
			members[i].State = MemberDown
		default:
			members[i].State = MemberUnreachable
		}
	}
}
