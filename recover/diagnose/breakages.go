package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// checksThatBreakOthers lists the checks whose problems make lists, requests or updates of other objects fail.
func checksThatBreakOthers() []Check {
	return []Check{valueUnreadable, keyMismatch, versionDropped, apiServiceDead, webhookDead, crdMissing, namespaceOrphaned}
}

// Breakages finds the problems that a write can cause at once and that do not go away by themselves: those that
// break other objects or lists, and claims that have lost their volume. The findings have no fixes.
func Breakages(index *cluster.Index) []Finding {
	findings := newPass(index, Options{NoFixes: true}).run(append(checksThatBreakOthers(), bindingBroken))
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Severity != Problem })
}

// BreaksOthers reports whether the problem harms more than the object that it is on.
func (f Finding) BreaksOthers() bool {
	return slices.ContainsFunc(checksThatBreakOthers(), func(check Check) bool { return check.Name == f.Check })
}
