package view

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// shownValue bounds the characters of one value, or of one line of a text. -o json has them all.
const shownValue = 200

// printFieldChanges prints what differs between two states of an object.
func printFieldChanges(out *terminal.Terminal, fields []inspect.Field, note string) {
	if note != "" {
		out.PrintLines(terminal.Faint, out.Screen.Fit("    ", "     ", "("+note+")"))
	}
	for _, f := range fields {
		before, wasText := f.Old.(string)
		after, isText := f.New.(string)
		switch {
		case f.Old == nil:
			printValue(out, terminal.Added, "    + "+f.Path+": ", string(terminal.CompactJSON(f.New)))
		case f.New == nil:
			printValue(out, terminal.Removed, "    - "+f.Path+": ", string(terminal.CompactJSON(f.Old)))
		case wasText && isText && strings.Count(before+after, "\n") > 2:
			out.Printf("    ~ %s:", f.Path)
			for _, line := range strings.Split(strings.TrimSuffix(udiff.Unified("old", "new", before, after), "\n"), "\n")[2:] {
				printValue(out, diffTone(line), "        ", line)
			}
		default:
			printReplacement(out, f.Path, string(terminal.CompactJSON(f.Old)), string(terminal.CompactJSON(f.New)))
		}
	}
}

// printReplacement prints the old and the new value on one line if they fit, and otherwise on a line each.
func printReplacement(out *terminal.Terminal, path, before, after string) {
	lead := "    ~ " + path + ":"
	if room := out.Screen.Width; terminal.Columns(lead+" "+before+" -> "+after) <= room || (!out.Screen.Fitted && len(before+after) <= shownValue) {
		out.PrintPainted(terminal.Escape(lead) + " " + out.Screen.Paint(terminal.Removed, before) + " -> " + out.Screen.Paint(terminal.Added, after))
		return
	}
	before, after = fromFirstDifference(before, after)
	out.Printf("%s", lead)
	printValue(out, terminal.Removed, "        - ", before)
	printValue(out, terminal.Added, "        + ", after)
}

// fromFirstDifference drops the start that two long values share, so that cutting them cannot hide all that differs.
func fromFirstDifference(before, after string) (string, string) {
	const context = 30
	a, b := []rune(before), []rune(after)
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if max(len(a), len(b)) <= shownValue || same <= context {
		return before, after
	}
	return "…" + string(a[same-context:]), "…" + string(b[same-context:])
}

// printValue cuts a long value, and says so. What is left is broken at the screen's edge, since its spaces are data.
func printValue(out *terminal.Terminal, tone terminal.Tone, lead, value string) {
	value = terminal.Escape(value)
	shown, rest := []rune(value), ""
	if len(shown) > shownValue {
		rest = fmt.Sprintf("… (%d more characters, which -o json has)", len(shown)-shownValue)
		shown = shown[:shownValue]
	}
	const indent = "          "
	line := lead
	for _, r := range shown {
		if out.Screen.Fitted && terminal.Columns(line+string(r)) > out.Screen.Width {
			out.PrintAs(tone, "%s", line)
			line = indent
		}
		line += string(r)
	}
	if out.Screen.Fitted && rest != "" && terminal.Columns(line+rest) > out.Screen.Width {
		out.PrintAs(tone, "%s", line)
		line = indent
	}
	out.PrintPainted(out.Screen.Paint(tone, line) + out.Screen.Paint(terminal.Faint, rest))
}

// printDiff prints a unified diff whole, as it is what will be written.
func printDiff(out *terminal.Terminal, unified string) {
	for line := range strings.Lines(unified) {
		out.PrintAs(diffTone(line), "%s", strings.TrimSuffix(line, "\n"))
	}
}

func diffTone(line string) terminal.Tone {
	switch {
	case strings.HasPrefix(line, "+"):
		return terminal.Added
	case strings.HasPrefix(line, "-"):
		return terminal.Removed
	case strings.HasPrefix(line, "@@"):
		return terminal.Faint
	}
	return terminal.Plain
}
