package view

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// A preview shows this many objects, and this many fields of each. -o json has them all.
const shownDifferences, shownFields = 10, 15

// printDifferences shows what a plan overwrites, and what it would overwrite if a conflict did not stop it.
func printDifferences(out *terminal.Terminal, index *cluster.Index, differences []inspect.Difference) {
	if len(differences) == 0 {
		return
	}
	out.PrintHeading("What differs, from the cluster now to what would be written:")
	// Controllers write status all the time, and it must not crowd out what someone changed.
	isStatus := func(f inspect.Field) bool { return f.Under("status") }
	var changed, statusOnly []inspect.Difference
	for _, d := range differences {
		if len(d.Fields) > 0 && !slices.ContainsFunc(d.Fields, func(f inspect.Field) bool { return !isStatus(f) }) {
			statusOnly = append(statusOnly, d)
		} else {
			changed = append(changed, d)
		}
	}
	for _, d := range slices.Concat(changed, statusOnly)[:min(len(differences), shownDifferences)] {
		fields := slices.DeleteFunc(slices.Clone(d.Fields), isStatus)
		if len(fields) == 0 {
			fields = d.Fields
		}
		out.Printf("  %s", index.Name(d.Key))
		printFieldChanges(out, fields[:min(len(fields), shownFields)], d.Note)
		switch {
		case len(fields) > shownFields:
			out.Printf("    and %s, which -o json lists", amount.Count(len(d.Fields)-shownFields, "more field"))
		case len(fields) < len(d.Fields):
			out.Printf("    and %s of its status", amount.Count(len(d.Fields)-len(fields), "field"))
		}
	}
	if rest := len(differences) - shownDifferences; rest > 0 {
		out.Printf("  and %s, which -o json lists", amount.Count(rest, "more object"))
	}
}
