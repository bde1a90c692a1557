package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrLoginNeeded means that etcd serves only those who log in.
var ErrLoginNeeded = errors.New("etcd has authentication on, and no user was given")

// SandboxName is the member name by which a throwaway etcd is known.
const SandboxName = "etcdrescue-sandbox"

// Live is a connection to a running etcd, or to kine. It keeps to one member for as long as that answers.
type Live struct {
	config Config
	// clientConfig has all that is needed to reach a member, except its endpoint.
	clientConfig clientv3.Config
	timeout      time.Duration
	unreachable  []error
	sandbox      bool
	limit        requestLimit
	// oldest is the compaction point as it was last found.
	oldest atomic.Int64

	mu sync.Mutex
	// links lead to the given endpoints that can serve reads, with the one in use first. opened holds every link, for Close.
	links, opened []*link

	rosterMu sync.Mutex
	listed   []Member
}

// Unreachable says why each endpoint that is not in use was left out.
func (l *Live) Unreachable() []error { return l.unreachable }

// NoQuorum reports whether no member had a leader when the connection was made. Reads then come from one member alone.
func (l *Live) NoQuorum() bool { return l.member().leaderless }

// Close ends the connection.
func (l *Live) Close() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.opened {
		err = errors.Join(err, m.close())
	}
	return err
}

func (l *Live) warn(text string) {
	if l.config.Warn != nil {
		l.config.Warn(text)
	}
}

// member is the link in use: the first that was given, until it stops answering while another still answers.
func (l *Live) member() *link {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.links, (*link).answers)
	if i < 0 {
		// No member is known to answer, so the next request tries the next one.
		i = min(1, len(l.links)-1)
	}
	if i > 0 {
		l.links = slices.Concat(l.links[i:], l.links[:i])
	}
	return l.links[0]
}

func (l *Live) usable() []*link {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.links
}

// chooseMembers keeps the members that have a leader. If none has, it keeps the one that is furthest ahead.
func (l *Live) chooseMembers(ctx context.Context, given []*link) (err error) {
	var ahead *link
	var best *etcdserverpb.StatusResponse
	for _, m := range given {
		if m.kine {
			return l.useKine(ctx, m, given)
		}
		status, err := m.status(ctx)
		if err != nil {
			return err
		}
		if isKines(status.Header) {
			return l.useKine(ctx, m, given)
		}
		if best != nil && status.Header.ClusterId != best.Header.ClusterId {
			return twoClusters(ahead.endpoint, m.endpoint, "their cluster IDs differ")
		}
		if status.IsLearner {
			continue
		}
		if best == nil || status.Header.Revision > best.Header.Revision {
			best, ahead = status, m
		}
		if status.Leader != 0 {
			l.links = append(l.links, m)
		}
	}
	switch {
	case ahead == nil:
		return fmt.Errorf("%s is a learner, which serves no current reads: give the endpoint of a voting member", given[0].endpoint)
	case len(l.links) == 0:
		ahead.leaderless, l.links = true, []*link{ahead}
	case len(l.links) > 1:
		l.links, err = l.oneCluster(ctx, l.links)
	default:
		// A user who may not list the members is not using a sandbox, which has no users.
		list, err := l.links[0].memberList(ctx)
		l.sandbox = err == nil && len(list.Members) == 1 && list.Members[0].Name == SandboxName
	}
	return err
}

// View pins a revision, and the member that it is read from; 0 means the newest.
func (l *Live) View(ctx context.Context, revision int64) (View, error) {
	if revision < 0 {
		return nil, fmt.Errorf("%w: asked for %d", ErrCompacted, revision)
	}
	m := l.member()
	newest, err := m.ping(ctx, revision)
	if next := l.member(); err != nil && next != m && next.answers() {
		m = next
		newest, err = m.ping(ctx, revision)
	}
	switch {
	case err != nil && revision != 0:
		return nil, fmt.Errorf("reading revision %d: %w", revision, err)
	case err != nil:
		return nil, fmt.Errorf("reading from etcd: %w", err)
	case revision == 0:
		revision = newest
	}
	if m.database != nil {
		return m.viewDatabase(ctx, revision)
	}
	return liveView{m, revision}, nil
}

// Oldest finds the compaction point by bisection, as no call returns it.
func (l *Live) Oldest(ctx context.Context) (int64, error) {
	m := l.member()
	if m.database != nil {
		return m.database.Oldest(ctx)
	}
	if known := l.oldest.Load(); known > 0 {
		if _, err := m.ping(ctx, known); !errors.Is(err, ErrCompacted) {
			return known, err
		}
	}
	newest, failure := m.ping(ctx, 0)
	oldest := 1 + int64(sort.Search(int(newest), func(i int) bool {
		if failure != nil {
			return true
		}
		_, err := m.ping(ctx, int64(i)+1)
		if errors.Is(err, ErrCompacted) {
			return false
		}
		failure = err
		return true
	}))
	if failure == nil {
		l.oldest.Store(oldest)
	}
	return oldest, failure
}

// Status reports the largest database among the members that answer.
func (l *Live) Status(ctx context.Context) (Status, error) {
	status := Status{NoQuorum: true, Sandbox: l.sandbox}
	var failures []error
	inUse := l.member()
	for _, m := range l.usable() {
		if m != inUse && !m.answers() {
			continue
		}
		member, err := m.status(ctx)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		if m.kine {
			return l.kineStatus(ctx, m.endpoint, member.DbSize)
		}
		status.Endpoints, status.ClusterID = append(status.Endpoints, m.endpoint), member.Header.GetClusterId()
		status.NoQuorum = status.NoQuorum && (m.leaderless || member.Leader == 0)
		if member.DbSize >= status.Size {
			status.Version, status.Size, status.SizeInUse = member.Version, member.DbSize, member.DbSizeInUse
			status.Quota, _ = m.quota(ctx, member) // it then stays unknown
		}
		// The alarm list needs quorum. A member's status names the same alarms and does not.
		for _, alarm := range []Alarm{AlarmNoSpace, AlarmCorrupt} {
			if mentions(member.Errors, alarm) && !slices.Contains(status.Alarms, alarm) {
				status.Alarms = append(status.Alarms, alarm)
			}
		}
	}
	if len(status.Endpoints) == 0 {
		return Status{}, errors.Join(failures...)
	}
	return status, nil
}

func mentions(problems []string, alarm Alarm) bool {
	return slices.ContainsFunc(problems, func(problem string) bool { return strings.Contains(problem, string(alarm)) })
}
