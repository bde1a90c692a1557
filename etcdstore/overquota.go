package etcdstore

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// deleteOverQuota stands in for a transaction of deletes, which etcd before 3.4.20 and 3.5.7 refuses while it is over quota.
// The NOSPACE alarm does the transaction's job: while it is armed, no key can be written between the check and the delete.
func (l *Live) deleteOverQuota(ctx context.Context, txn Txn) (revision int64, err error) {
	alarms, err := call(ctx, l, l.client.AlarmList)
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
	for _, guard := range guards {
		reply, err := l.get(ctx, guard.Key, clientv3.WithKeysOnly())
		if err != nil {
			return 0, err
		}
		if len(reply.Kvs) == 0 || reply.Kvs[0].ModRevision != guard.ModRevision {
			// Not ErrMismatch: NOSPACE can be returned after the transaction was applied.
			return 0, rpctypes.ErrNoSpace
		}
	}
	for _, w := range txn.Writes {
		reply, err := call(ctx, l, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
			return l.client.Delete(ctx, w.Key, clientv3.WithPrevKV())
		})
		if err != nil {
			return 0, err
		}
		revision = reply.Header.Revision
		if len(reply.PrevKvs) > 0 && reply.PrevKvs[0].ModRevision != w.ModRevision {
			// Someone disarmed the alarm and wrote this very key just now, so there is room to put it back.
			lost := fromWire(reply.PrevKvs[0])
			_, err := l.Commit(ctx, Txn{Writes: []Write{{Guard: Guard{Key: lost.Key}, Value: lost.Value, Lease: lost.Lease}}})
			if err != nil {
				return 0, fmt.Errorf("%s was deleted at a newer revision, %d, than its backup holds, and could not be put back: %s", lost.Key, lost.ModRevision, err.Error())
			}
			return 0, fmt.Errorf("%s changed while the NOSPACE alarm was lifted, and was put back", lost.Key)
		}
	}
	return revision, nil
}
