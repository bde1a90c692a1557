package etcdstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// triesPerMember bounds the connections that are made to find every member behind a load balancer.
// An endpoint that leads to the same member that many times in a row is taken not to be a load balancer.
const triesPerMember = 4

// roster lists the members and finds a link to each: at the endpoints that were given, then at those that
// members advertise. The result is cached, so that a member that is down costs only one dial timeout.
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
		members[i] = ListedMember(listed.ID, listed.Name, listed.IsLearner, listed.ClientURLs, listed.PeerURLs)
		members[i].Failure = cmp.Or(members[i].Failure, "it advertises no client URL")
	}
	search := &memberSearch{live: l, cluster: list.Header.GetClusterId(), members: members}
	for _, m := range l.usable() {
		_, _ = search.identify(ctx, m) // its member is tried again at the address that it advertises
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
func (s *memberSearch) identify(ctx context.Context, m *link) (uint64, error) {
	status, err := m.status(ctx)
	if err != nil || status.Header.GetClusterId() != s.cluster {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.members {
		if member := &s.members[i]; member.ID == status.Header.GetMemberId() && member.link == nil {
			member.link, member.Endpoint = m, m.endpoint
		}
	}
	return status.Header.GetMemberId(), nil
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
		} else if _, err := s.identify(ctx, m); err != nil {
			failure = err.Error()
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
		id, _ := s.identify(ctx, m) // 0 counts as one more server behind the balancer
		seen[id] = true
	}
}
