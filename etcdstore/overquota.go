package etcdstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// deleteOverQuota stands in for a transaction of deletes, which etcd before 3.4.20 and 3.5.7 refuses while it is over quota.
// The NOSPACE alarm does the transaction's job: while it is armed, no key can be written between the check and the delete.
func (m *link) deleteOverQuota(ctx context.Context, txn Txn) (revision int64, err error) {
	alarms, err := call(ctx, m, m.client.AlarmList)
	if err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(alarms.Alarms, func(a *etcdserverpb.AlarmMember) bool { return a.Alarm == etcdserverpb.AlarmType_NOSPACE }) {
		return 0, rpctypes.ErrNoSpace
	}
	guards := slices.Clone(txn.Guards)
	for _, w := range txn.Writes {
		guards = append(guards, w.Guard)
	}
	if held, err := m.guardsHold(ctx, guards); !held {
		// ErrMismatch would promise that nothing was written, but etcd can return NOSPACE after it has applied the transaction.
		return 0, cmp.Or(err, rpctypes.ErrNoSpace)
	}
	for _, w := range txn.Writes {
		reply, err := call(ctx, m, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
			return m.client.Delete(ctx, w.Key, clientv3.WithPrevKV())
		})
		if err != nil {
			return 0, err
		}
		revision = reply.Header.Revision
		if len(reply.PrevKvs) > 0 && reply.PrevKvs[0].ModRevision != w.ModRevision {
			// Someone disarmed the alarm and wrote this very key just now, so there is room to put it back.
			lost := m.fromWire(reply.PrevKvs[0])
			_, err := m.commit(ctx, Txn{Writes: []Write{{Guard: Guard{Key: lost.Key}, Value: lost.Value, Lease: lost.Lease}}})
			if err != nil {
				return 0, fmt.Errorf("%s was deleted at a newer revision, %d, than its backup holds, and could not be put back: %s", lost.Key, lost.ModRevision, err.Error())
			}
			return 0, fmt.Errorf("%s changed while the NOSPACE alarm was lifted, and was put back", lost.Key)
		}
	}
	return revision, nil
}
