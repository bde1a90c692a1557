package etcdstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrLoginNeeded means that etcd serves only those who log in.
var ErrLoginNeeded = errors.New("etcd has authentication on, and no user was given")

// ErrKine means that a server only imitates etcd. It has no snapshots and no transactions of several keys.
var ErrKine = errors.New("this is kine, which imitates etcd on an SQL database, and cannot be read or changed safely through etcd's API")

// Live is a connection to a running etcd.
type Live struct {
	client      *clientv3.Client
	timeout     time.Duration
	unreachable []error
	noQuorum    bool
	tls         *tls.Config
	limit       requestLimit
}

// Unreachable says why each endpoint that is not in use was left out.
func (l *Live) Unreachable() []error { return l.unreachable }

// NoQuorum reports whether no member had a leader when the connection was made. Reads then come from one member alone.
func (l *Live) NoQuorum() bool { return l.noQuorum }

// Close ends the connection.
func (l *Live) Close() error { return l.client.Close() }

// call bounds one request, and puts etcd's errors in this package's terms.
func call[T any](ctx context.Context, l *Live, request func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	reply, err := request(bounded)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, rpctypes.ErrCompacted):
		err = ErrCompacted
	case errors.Is(err, rpctypes.ErrFutureRev):
		err = ErrFutureRevision
	case errors.Is(err, rpctypes.ErrUserEmpty):
		err = fmt.Errorf("%w: %w", ErrLoginNeeded, err)
	case bounded.Err() != nil:
		err = fmt.Errorf("etcd did not answer within %s: %w", l.timeout, context.DeadlineExceeded)
	}
	return reply, err
}

func (l *Live) memberStatus(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	reply, err := call(ctx, l, func(ctx context.Context) (*clientv3.StatusResponse, error) { return l.client.Status(ctx, endpoint) })
	if err != nil {
		return nil, fmt.Errorf("asking %s for its status: %w", endpoint, err)
	}
	return reply, nil
}

// chooseMembers keeps the members that have a leader. If none has, it keeps the one that is furthest ahead.
func (l *Live) chooseMembers(ctx context.Context) error {
	var led []string
	var ahead string
	var best *clientv3.StatusResponse
	for _, endpoint := range l.client.Endpoints() {
		member, err := l.memberStatus(ctx, endpoint)
		if err != nil {
			return err
		}
		// kine claims an etcd version, but has neither a cluster nor members.
		if member.Header.GetClusterId() == 0 && member.Header.GetMemberId() == 0 {
			return fmt.Errorf("%s: %w", endpoint, ErrKine)
		}
		if best != nil && member.Header.ClusterId != best.Header.ClusterId {
			return twoClusters(ahead, endpoint, "their cluster IDs differ")
		}
		if best == nil || member.Header.Revision > best.Header.Revision {
			best, ahead = member, endpoint
		}
		if member.Leader != 0 {
			led = append(led, endpoint)
		}
	}
	if l.noQuorum = len(led) == 0; l.noQuorum {
		led = []string{ahead}
	} else if len(led) > 1 {
		var err error
		if led, err = l.oneCluster(ctx, led); err != nil {
			return err
		}
	}
	l.client.SetEndpoints(led...)
	return nil
}

func (l *Live) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	if l.noQuorum {
		options = append(options, clientv3.WithSerializable())
	}
	return call(ctx, l, func(ctx context.Context) (*clientv3.GetResponse, error) { return l.client.Get(ctx, key, options...) })
}

// touch is the cheapest read at a revision. It returns the newest revision.
func (l *Live) touch(ctx context.Context, revision int64) (int64, error) {
	// The key need not exist. It lies under the usual prefix for the sake of users who may read nothing else.
	reply, err := l.get(ctx, "/registry/health", clientv3.WithCountOnly(), clientv3.WithRev(revision))
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}

// View pins a revision; 0 means the newest.
func (l *Live) View(ctx context.Context, revision int64) (View, error) {
	if revision < 0 {
		return nil, fmt.Errorf("%w: asked for %d", ErrCompacted, revision)
	}
	newest, err := l.touch(ctx, revision)
	switch {
	case err != nil && revision != 0:
		return nil, fmt.Errorf("reading revision %d: %w", revision, err)
	case err != nil:
		return nil, fmt.Errorf("reading from etcd: %w", err)
	case revision == 0:
		revision = newest
	}
	return liveView{l, revision}, nil
}

// Oldest finds the compaction point by bisection, as no call returns it.
func (l *Live) Oldest(ctx context.Context) (int64, error) {
	newest, failure := l.touch(ctx, 0)
	compacted := sort.Search(int(newest), func(i int) bool {
		if failure != nil {
			return true
		}
		_, err := l.touch(ctx, int64(i)+1)
		if errors.Is(err, ErrCompacted) {
			return false
		}
		failure = err
		return true
	})
	return int64(compacted) + 1, failure
}

// Status reports the largest database among the members that answer.
func (l *Live) Status(ctx context.Context) (Status, error) {
	status := Status{NoQuorum: true}
	var failures []error
	for _, endpoint := range l.client.Endpoints() {
		member, err := l.memberStatus(ctx, endpoint)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		status.Endpoints, status.ClusterID = append(status.Endpoints, endpoint), member.Header.GetClusterId()
		status.NoQuorum = status.NoQuorum && (l.noQuorum || member.Leader == 0)
		if member.DbSize >= status.Size {
			status.Version, status.Size, status.SizeInUse, status.Quota = member.Version, member.DbSize, member.DbSizeInUse, max(member.DbSizeQuota, 0)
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

// Snapshot streams the database with its checksum. Reading fails if etcd stalls for the command timeout.
func (l *Live) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	stream := &snapshotStream{cancel: cancel, cause: func() error { return context.Cause(ctx) }, timeout: l.timeout}
	stream.watchdog = time.AfterFunc(l.timeout, func() { cancel(fmt.Errorf("etcd sent nothing for %s", l.timeout)) })
	reader, err := l.client.Snapshot(ctx)
	stream.watchdog.Stop()
	if err != nil {
		err = stream.explain(err)
		cancel(nil)
		return nil, err
	}
	stream.ReadCloser = reader
	return stream, nil
}

type snapshotStream struct {
	io.ReadCloser
	watchdog *time.Timer
	timeout  time.Duration
	cancel   context.CancelCauseFunc
	cause    func() error
}

func (s *snapshotStream) Read(p []byte) (int, error) {
	s.watchdog.Reset(s.timeout)
	n, err := s.ReadCloser.Read(p)
	s.watchdog.Stop()
	return n, s.explain(err)
}

func (s *snapshotStream) explain(err error) error {
	if cause := s.cause(); err != nil && cause != nil {
		return cause
	}
	return err
}

func (s *snapshotStream) Close() error {
	s.cancel(nil)
	return s.ReadCloser.Close()
}
