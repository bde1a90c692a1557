package replay

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/walfile"
)

// alarms are the alarms that are raised and not yet disarmed.
type alarms map[etcdstore.MemberAlarm]bool

func alarmOf(op *walfile.Op) etcdstore.MemberAlarm {
	return etcdstore.MemberAlarm{Member: uint64(op.Number), Alarm: etcdstore.Alarm(etcdserverpb.AlarmType(op.Alarm).String())}
}

func (a alarms) apply(op *walfile.Op) {
	switch op.Kind {
	case walfile.Raise:
		a[alarmOf(op)] = true
	case walfile.Disarm:
		delete(a, alarmOf(op))
	}
}

func (a alarms) refuse(op *walfile.Op) bool {
	for raised := range a {
		if raised.Alarm == etcdstore.AlarmCorrupt || (raised.Alarm == etcdstore.AlarmNoSpace && takesSpace(*op)) {
			return true
		}
	}
	return false
}

// takesSpace looks at every branch, taken or not, as etcd does.
func takesSpace(op walfile.Op) bool {
	if op.Kind == walfile.Transaction {
		return slices.ContainsFunc(op.Txn.Then, takesSpace) || slices.ContainsFunc(op.Txn.Else, takesSpace)
	}
	return op.Kind == walfile.Put || op.Kind == walfile.Grant
}

// alarmedUntil counts the entries at the start of the log that an alarm from before the log may have refused.
// Such an alarm shows by being disarmed without having been raised, or by still being active at the end.
func alarmedUntil(entries []walfile.Entry, alarmedAtEnd bool) (until int) {
	raised := alarms{}
	for i := range entries {
		switch op := &entries[i].Op; {
		case op.Kind == walfile.Raise:
			raised[alarmOf(op)] = true
		case op.Kind == walfile.Disarm && !raised[alarmOf(op)]:
			until = i
		}
	}
	if alarmedAtEnd && len(raised) == 0 {
		return len(entries)
	}
	return until
}
