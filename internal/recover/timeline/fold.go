package timeline

import (
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Line is one line of the printed timeline: one or more entries, with their cascades.
type Line struct {
	// Heads are what was done: one entry, or a burst of like ones by one author.
	Heads []*Entry
	// Action is that of the heads, or Deleted once a head that was terminating has gone.
	Action Action
	// Followers counts, by resource, the other objects that the heads' cascades reached.
	Followers map[registry.Resource]int
}

// Fold puts each cascade on the line of its cause. If that leaves more than room lines, it also joins bursts, those of deletions last.
func Fold(entries []*Entry, room int) []Line {
	var lines []*Line
	byHead := map[*Entry]*Line{}
	type follower struct {
		line *Line
		key  string
	}
	counted := map[follower]bool{}
	for _, e := range entries {
		head := e
		if e.Cause != nil {
			head = e.Cause
		}
		line := byHead[head]
		if line == nil {
			line = &Line{Heads: []*Entry{head}, Action: head.Action, Followers: map[registry.Resource]int{}}
			lines = append(lines, line)
			byHead[head] = line
		}
		if head.finished {
			line.Action = Deleted
		}
		if e.Key != head.Key && e.Action != Changed && !counted[follower{line, e.Key}] {
			counted[follower{line, e.Key}] = true
			line.Followers[e.Ref.Resource]++
		}
	}
	folded := make([]Line, len(lines))
	for i, line := range lines {
		folded[i] = *line
	}
	for _, removals := range []bool{false, true} {
		if len(folded) > room {
			folded = joinBursts(folded, removals)
		}
	}
	return folded
}

// joinBursts joins either the bursts of deletions, or all others.
func joinBursts(lines []Line, removals bool) (joined []Line) {
	for _, line := range lines {
		last := len(joined) - 1
		if last < 0 || line.Action.Removes() != removals || !joined[last].continuesWith(line) {
			joined = append(joined, line)
			continue
		}
		joined[last].Heads = append(joined[last].Heads, line.Heads...)
		for resource, n := range line.Followers {
			joined[last].Followers[resource] += n
		}
	}
	return joined
}

// burstPause is the longest pause within one burst, such as a `kubectl delete -f`.
const burstPause = 10 * time.Second

// continuesWith reports whether the next line belongs to the same burst. An uninstall, like the deletion of a Namespace or CRD, always keeps a line of its own.
func (l Line) continuesWith(next Line) bool {
	a, b := l.Heads[len(l.Heads)-1], next.Heads[0]
	return l.Action == next.Action && a.By == b.By && a.Left == b.Left && a.Inferred == b.Inferred && b.Time.Sub(a.Time) <= burstPause &&
		(!l.Action.Removes() || (!a.standsAlone() && !b.standsAlone()))
}

func (e *Entry) standsAlone() bool {
	return isContainer(e.Ref) || e.Release != ""
}
