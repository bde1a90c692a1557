package etcdstore

import (
	"cmp"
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

// Maintainer gives disk space back.
type Maintainer interface {
	// Members fails unless every voting member is known to be running. A member does not serve while it is
	// defragmented, so with another one down that could cost the quorum.
	Members(ctx context.Context) ([]Member, error)
	// Compact drops all history.
	Compact(ctx context.Context) error
	// Defragment returns the member's new size.
	Defragment(ctx context.Context, member Member) (int64, error)
	// DisarmNoSpace clears that alarm alone, and checks that etcd takes writes again.
	DisarmNoSpace(ctx context.Context) error
}

// Members implements [Maintainer]. kine has no members to defragment.
func (l *Live) Members(ctx context.Context) ([]Member, error) {
	if l.IsKine() {
		return nil, nil
	}
	members, err := l.ListMembers(ctx)
	for _, m := range members {
		switch {
		case m.Learner:
		case m.State == MemberDown:
			return nil, fmt.Errorf("the member %s is down, and defragmenting another could cost the quorum: bring it back first (%s)", m.Name, m.Failure)
		case m.State == MemberUnknown:
			return nil, fmt.Errorf("the member %s cannot be reached from here, and if it is down, defragmenting another could cost the quorum: "+
				"give an endpoint at which it answers, or run this on a machine that reaches every member (%s)", m.Name, m.Failure)
		}
	}
	return members, err
}

// Compact implements [Maintainer].
func (l *Live) Compact(ctx context.Context) error {
	m := l.member()
	var oldest int64
	newest, err := m.ping(ctx, 0)
	if err == nil && m.kine {
		oldest, err = l.Oldest(ctx)
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
		defer cancel()
		_, err = m.client.Compact(ctx, newest, clientv3.WithCompactPhysical())
	}
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting: %w", err)
	}
	if m.kine {
		return l.checkKineCompacted(ctx, oldest, newest)
	}
	return nil
}

// Defragment implements [Maintainer]. It checks that the member which answers, before and after, is the one that is meant.
func (l *Live) Defragment(ctx context.Context, member Member) (size int64, err error) {
	if member.link == nil {
		if member.link, err = l.connect(ctx, member.Endpoint); err != nil {
			return 0, err
		}
		status, err := member.link.status(ctx)
		if err != nil {
			return 0, err
		}
		member.ID = cmp.Or(member.ID, status.Header.GetMemberId())
	}
	bounded, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	// Only the member that was asked to compact has surely finished. For any other, wait until its size in use stops falling.
	for inUse := int64(-1); ; time.Sleep(200 * time.Millisecond) {
		status, err := member.ownStatus(bounded)
		if err != nil {
			return 0, err
		}
		if inUse >= 0 && status.DbSizeInUse >= inUse {
			break
		}
		inUse = status.DbSizeInUse
	}
	if _, err := member.link.maintenance().Defragment(bounded, &etcdserverpb.DefragmentRequest{}); err != nil {
		return 0, fmt.Errorf("defragmenting %s: %w", member.Name, clientv3.ContextError(bounded, err))
	}
	status, err := member.ownStatus(ctx)
	return status.GetDbSize(), err
}

// DisarmNoSpace implements [Maintainer].
func (l *Live) DisarmNoSpace(ctx context.Context) error {
	m := l.member()
	if m.kine {
		return nil // it has no alarms
	}
	alarms, err := call(ctx, m, m.client.AlarmList)
	if err != nil {
		return fmt.Errorf("listing alarms: %w", err)
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := call(ctx, m, func(ctx context.Context) (*clientv3.AlarmResponse, error) {
			return m.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		}); err != nil {
			return fmt.Errorf("disarming NOSPACE: %w", err)
		}
	}
	// etcd charges a transaction for its puts whether or not they run, so this tests the quota without writing anything.
	_, err = l.Commit(ctx, Txn{Writes: []Write{{Guard: Guard{Key: healthKey, ModRevision: -1}}}})
	switch {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return ErrStillFull
	case errors.Is(err, ErrMismatch):
		return nil
	}
	return fmt.Errorf("checking that etcd takes writes: %w", err)
}
