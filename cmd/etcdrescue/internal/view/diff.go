package view

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// DiffText prints what differs between two sides. exact is set for a comparison of members.
func DiffText(out *terminal.Terminal, sides [2]inspect.Side, exact bool) Stream[inspect.Difference, inspect.DiffSummary] {
	return Stream[inspect.Difference, inspect.DiffSummary]{
		Add: func(d inspect.Difference) error {
			out.Printf("%-7s %s", d.Action, d.Key)
			printFieldChanges(out, d.Fields, d.Note)
			return nil
		},
		Finish: func(summary inspect.DiffSummary) { printDiffSummary(out, sides, summary, exact) },
	}
}

// DiffJSON is [DiffText] as JSON.
func DiffJSON(out *terminal.Terminal, sides [2]inspect.Side, exact bool) Stream[inspect.Difference, inspect.DiffSummary] {
	stream := out.StreamJSON("differences",
		terminal.JSONField{Name: "from", Value: sides[0]}, terminal.JSONField{Name: "to", Value: sides[1]}, terminal.JSONField{Name: "exact", Value: exact})
	return Stream[inspect.Difference, inspect.DiffSummary]{
		Add:    func(d inspect.Difference) error { return stream.Add(d) },
		Finish: func(summary inspect.DiffSummary) { stream.Finish(summary) },
	}
}

func printDiffSummary(out *terminal.Terminal, sides [2]inspect.Side, summary inspect.DiffSummary, exact bool) {
	counts := fmt.Sprintf("%d added, %d removed, %d changed, %d the same", summary.Added, summary.Removed, summary.Changed, summary.Same)
	if summary.Differs() {
		out.Printf("")
	}
	switch {
	case exact && summary.Differs():
		out.Printf("%s and %s DISAGREE at revision %d: %s.", sides[0].Source, sides[1].Source, sides[0].Revision, counts)
	case exact:
		out.Printf("%s and %s agree on all %s at revision %d.", sides[0].Source, sides[1].Source, amount.Count(summary.Same, "key"), sides[0].Revision)
	default:
		out.Printf("From %s to %s: %s.", sides[0], sides[1], counts)
	}
	if summary.Hidden > 0 {
		out.Printf("Routine churn in %s is hidden; --all shows it.", amount.Count(summary.Hidden, "key"))
	}
}
