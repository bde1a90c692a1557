package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrStillFull means that etcd is over its quota even without its history.
var ErrStillFull = errors.New("etcd is still over its quota")

// maintenanceTimeout bounds a compaction or a defragmentation, which rewrite the whole database.
const maintenanceTimeout = 30 * time.Minute

// Member is one member of a live cluster.
type Member struct {
	Name, Endpoint  string
	Leader          bool
	Size, SizeInUse int64
}

// Maintainer gives disk space back.
type Maintainer interface {
	// Members fails unless every member answers: defragmenting one of the rest could cost the quorum.
	Members(ctx context.Context) ([]Member, error)
	// Compact drops all history.
	Compact(ctx context.Context) error
	// Defragment returns the member's new size.
	Defragment(ctx context.Context, member Member) (int64, error)
	// DisarmNoSpace clears that alarm alone, and checks that etcd takes writes again.
	DisarmNoSpace(ctx context.Context) error
}

// Members implements [Maintainer]. It prefers the endpoints that were given to those that the members advertise.
func (l *Live) Members(ctx context.Context) ([]Member, error) {
	list, err := call(ctx, l, func(ctx context.Context) (*clientv3.MemberListResponse, error) { return l.client.MemberList(ctx) })
	if err != nil {
		return nil, fmt.Errorf("listing etcd's members: %w", err)
	}
	found := map[uint64]Member{}
	ask := func(endpoint string) error {
		status, err := l.memberStatus(ctx, endpoint)
		if err == nil {
			found[status.Header.MemberId] = Member{Endpoint: endpoint, Leader: status.Leader == status.Header.MemberId, Size: status.DbSize, SizeInUse: status.DbSizeInUse}
		}
		return err
	}
	for _, endpoint := range l.client.Endpoints() {
		if err := ask(endpoint); err != nil {
			return nil, err
		}
	}
	var members []Member
	for _, listed := range list.Members {
		var failures []error
		for _, endpoint := range listed.ClientURLs {
			if _, ok := found[listed.ID]; !ok {
				failures = append(failures, ask(endpoint))
			}
		}
		member, ok := found[listed.ID]
		if !ok {
			return nil, errors.Join(append(failures, fmt.Errorf("the member %q does not answer: bring it back or remove it first", listed.Name))...)
		}
		member.Name = listed.Name
		members = append(members, member)
	}
	return members, nil
}

// Compact implements [Maintainer].
func (l *Live) Compact(ctx context.Context) error {
	newest, err := l.touch(ctx, 0)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
		defer cancel()
		_, err = l.client.Compact(ctx, newest, clientv3.WithCompactPhysical())
	}
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting: %w", err)
	}
	return nil
}

// Defragment implements [Maintainer].
func (l *Live) Defragment(ctx context.Context, member Member) (int64, error) {
	bounded, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	// Only the member that was asked has surely finished compacting. Another is done when its used size stops falling.
	for inUse := int64(-1); ; time.Sleep(200 * time.Millisecond) {
		status, err := l.memberStatus(bounded, member.Endpoint)
		if err != nil {
			return 0, err
		}
		if inUse >= 0 && status.DbSizeInUse >= inUse {
			break
		}
		inUse = status.DbSizeInUse
	}
	if _, err := l.client.Defragment(bounded, member.Endpoint); err != nil {
		return 0, fmt.Errorf("defragmenting %s: %w", member.Name, err)
	}
	status, err := l.memberStatus(ctx, member.Endpoint)
	if err != nil {
		return 0, err
	}
	return status.DbSize, nil
}

// DisarmNoSpace implements [Maintainer].
func (l *Live) DisarmNoSpace(ctx context.Context) error {
	alarms, err := call(ctx, l, l.client.AlarmList)
	if err != nil {
		return fmt.Errorf("listing alarms: %w", err)
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := call(ctx, l, func(ctx context.Context) (*clientv3.AlarmResponse, error) {
			return l.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		}); err != nil {
			return fmt.Errorf("disarming NOSPACE: %w", err)
		}
	}
	// etcd charges a transaction for its puts whether or not they run, and this one's never does.
	_, err = l.Commit(ctx, Txn{Writes: []Write{{Guard: Guard{Key: "/registry/health", ModRevision: -1}}}})
	switch {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return ErrStillFull
	case errors.Is(err, ErrMismatch):
		return nil
	}
	return fmt.Errorf("checking that etcd takes writes: %w", err)
}
