package view

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/redact"
)

// Redacted says what a redacted snapshot still holds.
func Redacted(out *terminal.Terminal, path string, report redact.Report) {
	out.PrintProse("Wrote %s: %s", path, describeSnapshot(report.SnapshotInfo))
	remains := slices.Clone(report.Remains)
	if len(report.Labels) > 0 {
		remains = append(remains, "The labels that admission selects by: "+strings.Join(report.Labels, ", "))
	}
	out.Printf("What remains in it:")
	for _, line := range remains {
		out.PrintWrapped("  - ", "    ", line)
	}
	out.PrintProse("All else is gone, and nothing can be restored from it. Most of it is padding, so compress it before you send it.")
	if report.Renamed > 0 {
		out.PrintProse("Keys that are no objects have lost their names too: %d.", report.Renamed)
	}
	if report.Locked > 0 {
		out.PrintProse("Of %s that stayed encrypted, not even owners and finalizers remain: --encryption-config keeps those.", amount.Count(report.Locked, "record"))
	}
}
