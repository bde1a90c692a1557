// Package view turns values into what a command prints: text, JSON, Prometheus' format or a page of HTML.
// It reads no flag, and opens no source.
package view

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// Invocation is how to run this tool again, for the commands that a view suggests.
type Invocation struct {
	// Tool reaches the same live cluster, and Look the same source, which may be a snapshot. Both are quoted for a shell.
	Tool, Look string
}

// ChangeCommand is a command that changes the same cluster.
func (i Invocation) ChangeCommand(words ...string) string { return i.Tool + " " + shell.Join(words...) }

// LookCommand is a command that reads the same source.
func (i Invocation) LookCommand(words ...string) string { return i.Look + " " + shell.Join(words...) }

func (i Invocation) undo(operation string) string {
	return i.ChangeCommand("undo", operation, "--reason", "taking it back")
}

// A long list is cut to this many lines on the screen. -o json always has all of it.
const shownKeys, shownRemarks, shownObjections = 200, 20, 10

func cut(lines []string, most int) []string {
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more, which -o json lists", len(lines)-most))
}

func printCaveats(out *terminal.Terminal, caveats []string) {
	for _, caveat := range caveats {
		out.PrintWrapped("Caveat: ", "  ", caveat)
	}
}

// shownOf is how many of n items to print. It never hides just one, as the line "and 1 more" would take its place.
func shownOf(n, most int, all bool) int {
	if all || n <= most+1 {
		return n
	}
	return most
}

func cutUnlessAll(lines []string, all bool) []string {
	if n := shownOf(len(lines), shownHolders, all); n < len(lines) {
		return append(lines[:n:n], moreWithAll(len(lines)-n))
	}
	return lines
}

func moreWithAll(n int) string { return fmt.Sprintf("and %d more, which --all lists", n) }

// Stream prints items as they are found, and then their summary.
type Stream[Item, Summary any] struct {
	Add    func(Item) error
	Finish func(Summary)
}
