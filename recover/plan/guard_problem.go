package plan

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Problem is a finding that breaks other objects or lists, by its check and key.
type Problem struct {
	Check diagnose.CheckName
	Key   string
}

// Problems lists every [Problem] that a cluster has.
func Problems(index *cluster.Index) (problems []Problem) {
	for _, f := range diagnose.Breakages(index) {
		problems = append(problems, Problem{f.Check, f.Key})
	}
	return problems
}

// guardNewProblems runs the checks on the state that the plan would leave.
func (b *builder) guardNewProblems(written []*cluster.Object, gone []string) {
	if len(written)+len(gone) == 0 {
		return
	}
	after := diagnose.Breakages(b.With(written, gone))
	if len(after) == 0 {
		return
	}
	known, returning := map[Problem]bool{}, map[string]bool{}
	for _, problem := range Problems(b.Index) {
		known[problem] = true
	}
	for _, o := range written {
		returning[o.Key] = b.Get(o.Key) == nil
	}
	for _, f := range after {
		problem, summary := Problem{f.Check, f.Key}, strings.TrimSuffix(f.Summary, ".")
		switch {
		case known[problem]:
		case returning[f.Key] && !f.BreaksOthers():
			// An object that returns broken is no worse off than when it was gone.
		case b.predatesOperation != nil && b.predatesOperation(problem):
			b.say("This puts back the problem %s on %s: %s.", f.Check, b.Name(f.Key), summary)
		default:
			b.addObjection(NewProblem, f.Key, "scan would then report %s on %s: %s", f.Check, b.Name(f.Key), summary)
		}
	}
}
