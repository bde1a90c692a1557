package view

import (
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// suggestTakingBack prints the command that takes back what a timeline shows.
func suggestTakingBack(out *terminal.Terminal, catalog *registry.Catalog, lines []timeline.Line, options timeline.Options, record Record) {
	lines = slices.DeleteFunc(lines, func(line timeline.Line) bool { return line.Heads[0].Left != "" || line.Heads[0].Ref.Name == "" })
	if len(lines) == 0 {
		return
	}
	spec := record.Selection
	spec.Kind = plan.KindRevert
	// An undelete takes types or objects, and not both.
	isMixed := len(options.Resources) > 0 && len(options.Keys) > 0
	isOther := func(line timeline.Line) bool { return line.Action != timeline.Deleted && line.Heads[0].Release == "" }
	if isMixed && options.Deleted {
		return
	}
	if options.Deleted || (!isMixed && !slices.ContainsFunc(lines, isOther)) {
		spec.Kind = plan.KindUndelete
		spec.Revision = 0
	}
	head := lines[0].Heads[0]
	if isAlone := len(lines) == 1 && len(lines[0].Heads) == 1 && !isOther(lines[0]); isAlone && spec.Kind == plan.KindUndelete && !options.Narrows() && len(options.Keys) == 0 {
		spec = undeleteOf(catalog, head, spec)
	} else if !closeWindow(&spec, lines) {
		return
	}
	out.PrintProse("To see what taking this back would do:")
	out.PrintCommand("  ", record.LookCommand(append(spec.Words(), "--dry-run")...))
}

// undeleteOf names the one deletion that a selection has.
func undeleteOf(catalog *registry.Catalog, head *timeline.Entry, selection plan.Spec) plan.Spec {
	spec := plan.Spec{Kind: plan.KindUndelete, Release: head.Release, Namespace: head.Ref.Namespace, Until: selection.Until, From: selection.From, Filter: selection.Filter}
	if head.Release == "" {
		spec.Subjects = cluster.WordsOf(catalog, head.Ref)[:1]
	}
	return spec
}

// closeWindow gives an open window the times of its first and last lines, so that the command means the same whenever it is run.
// It reports false if the record does not tell when the first was.
func closeWindow(spec *plan.Spec, lines []timeline.Line) bool {
	if spec.Since.IsZero() {
		spec.Since.Instant = lines[0].Heads[0].Moment.Earliest.Truncate(time.Second)
	}
	last := lines[len(lines)-1].Heads
	if latest := last[len(last)-1].Moment.Latest; spec.Until.IsZero() && !latest.IsZero() {
		spec.Until.Instant = latest.Truncate(time.Second).Add(time.Second)
	}
	return !spec.Since.IsZero()
}
