package plan

import (
	"sync"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// findings returns a function that runs the checks on its first call, and remembers what they found.
func (b *builder) findings() func() []diagnose.Finding {
	return sync.OnceValue(func() []diagnose.Finding {
		return diagnose.Scan(b.Index, diagnose.Options{StuckAfter: b.StuckAfter, NoFixes: true}).Findings
	})
}

// guardTargets objects to a target that kubectl could delete, and to one that is encrypted and so cannot be checked.
func (b *builder) guardTargets(targets []*cluster.Object, findings func() []diagnose.Finding) {
	concerned := sync.OnceValue(func() func(*cluster.Object) bool {
		return diagnose.Concerned(diagnose.Report{Findings: findings()}.Actionable().Findings)
	})
	for _, o := range targets {
		switch {
		case o.Is(cluster.Locked):
			b.addObjection(Unverifiable, o.Key, "%s is %v", b.Name(o.Key), o.Fault.Err)
		// Once the operation has begun, it may itself have cleared the finding that allowed it.
		case o.Deletion != nil || !o.IsAPIObject() || o.Fault != nil || b.progress.Started():
		case !concerned()(o):
			b.addObjection(NotStuck, o.Key, "%s is not being deleted, and no finding concerns it, so kubectl can delete it. No guard checks that, but `explain --if-deleted` forecasts it", b.Name(o.Key))
		}
	}
}
