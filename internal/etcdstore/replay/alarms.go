package replay

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// Dialect is how a release of etcd behaves under an alarm, where releases differ. The zero Dialect is that of 3.7.
type Dialect struct {
	// NestedPutsPass is true up to some patch release of 3.6: NOSPACE refuses no put in a nested transaction.
	NestedPutsPass bool
	// DisarmLiftsAll is true up to 3.5: when one kind of alarm ends, the other stops refusing requests too.
	DisarmLiftsAll bool
}

// Dialects lists every Dialect, the newest first.
func Dialects() []Dialect {
	return []Dialect{{}, {NestedPutsPass: true}, {NestedPutsPass: true, DisarmLiftsAll: true}, {DisarmLiftsAll: true}}
}

// alarms follows the alarms through a log.
type alarms struct {
	Dialect
	// minor is a minor version of etcd that every member is known to have reached, or 0.
	minor int64
	// raised are not yet disarmed. lifted are those among them that DisarmLiftsAll has made idle.
	raised, lifted map[etcdstore.MemberAlarm]bool
}

func newAlarms(dialect Dialect) *alarms {
	return &alarms{Dialect: dialect, raised: map[etcdstore.MemberAlarm]bool{}, lifted: map[etcdstore.MemberAlarm]bool{}}
}

func alarmOf(op *walfile.Op) etcdstore.MemberAlarm {
	return etcdstore.MemberAlarm{Member: uint64(op.Number), Alarm: etcdstore.Alarm(etcdserverpb.AlarmType(op.Alarm).String())}
}

func (a *alarms) apply(op *walfile.Op) {
	switch op.Kind {
	case walfile.SetVersion:
		a.minor = op.Number
	case walfile.Raise:
		a.raised[alarmOf(op)] = true
	case walfile.Disarm:
		a.disarm(alarmOf(op))
	}
}

func (a *alarms) disarm(alarm etcdstore.MemberAlarm) {
	if !a.raised[alarm] {
		return
	}
	delete(a.raised, alarm)
	delete(a.lifted, alarm)
	for other := range a.raised {
		if other.Alarm == alarm.Alarm {
			return
		}
	}
	for other := range a.raised {
		a.lifted[other] = a.minor < 6
	}
}

// refuse reports whether the alarms refuse a request in this dialect, and whether another dialect may answer otherwise.
func (a *alarms) refuse(op *walfile.Op) (refused, disputed bool) {
	if !mayMatter(op) {
		return false, false
	}
	for alarm := range a.raised {
		nestedOnly := false
		if alarm.Alarm == etcdstore.AlarmNoSpace {
			if !takesSpace(*op, true) {
				continue
			}
			nestedOnly = a.minor < 7 && !takesSpace(*op, false)
		} else if alarm.Alarm != etcdstore.AlarmCorrupt {
			continue
		}
		if !nestedOnly && !a.lifted[alarm] {
			return true, false
		}
		passes := (nestedOnly && a.NestedPutsPass) || (a.lifted[alarm] && a.DisarmLiftsAll)
		refused, disputed = refused || !passes, true
	}
	return refused, disputed
}

func mayMatter(op *walfile.Op) bool { return op.Kind != walfile.Nothing && op.Kind <= walfile.Revoke }

// takesSpace looks at every branch, taken or not, as etcd does.
func takesSpace(op walfile.Op, evenNested bool) bool {
	if op.Kind != walfile.Transaction {
		return op.Kind == walfile.Put || op.Kind == walfile.Grant
	}
	puts := func(inner walfile.Op) bool { return (evenNested || inner.Txn == nil) && takesSpace(inner, evenNested) }
	return slices.ContainsFunc(op.Txn.Then, puts) || slices.ContainsFunc(op.Txn.Else, puts)
}

// alarmedUntil counts the entries at the start of the log that an alarm from before the log may have refused.
// Such an alarm shows by being disarmed without having been raised, or by still being active at the end.
func alarmedUntil(entries []walfile.Entry, alarmedAtEnd bool) (until int) {
	raised := map[etcdstore.MemberAlarm]bool{}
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
