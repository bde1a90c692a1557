package view

import (
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/export"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Export says what was written under dir, and what was left out.
func Export(out *terminal.Terminal, index *cluster.Index, exported *export.Export, dir string) {
	describe := func(omissions []export.Omission) []string {
		skips := make([]plan.Skip, len(omissions))
		for i, omission := range omissions {
			skips[i] = plan.Skip(omission)
		}
		return cut(describeSkips(index, skips), shownRemarks)
	}
	var objects []*cluster.Object
	for _, file := range exported.Files {
		objects = append(objects, index.Get(file.Key))
	}
	if len(objects) > 0 {
		out.PrintProse("Wrote %s under %s, as of revision %d: %s.", amount.Count(len(objects), "file"), dir, exported.Revision, cluster.Tally(objects))
	}
	out.PrintList("Left out", describe(exported.Skipped))
	out.PrintListAs(terminal.Danger, "Could not be read", describe(exported.Failed))
	out.PrintList("Before you apply it", exported.Notes)
	if len(objects) > 0 {
		out.Printf("")
		out.Printf("To create them in a cluster:")
		out.PrintCommand("  ", shell.Join("kubectl", "apply", "-R", "-f", dir))
	}
}
