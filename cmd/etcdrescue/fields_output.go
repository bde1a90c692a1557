package main

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

// shownValue bounds the characters of one value, or of one line of a text. -o json has them all.
const shownValue = 200

// printFieldChanges prints what differs between two states of an object.
func (s *session) printFieldChanges(fields []inspect.Field, note string) {
	if note != "" {
		s.printLines(toneFaint, s.screen.fit("    ", "     ", "("+note+")"))
	}
	for _, f := range fields {
		before, wasText := f.Old.(string)
		after, isText := f.New.(string)
		switch {
		case f.Old == nil:
			s.printValue(toneAdded, "    + "+f.Path+": ", string(compactJSON(f.New)))
		case f.New == nil:
			s.printValue(toneRemoved, "    - "+f.Path+": ", string(compactJSON(f.Old)))
		case wasText && isText && strings.Count(before+after, "\n") > 2:
			s.printf("    ~ %s:", f.Path)
			for _, line := range strings.Split(strings.TrimSuffix(udiff.Unified("old", "new", before, after), "\n"), "\n")[2:] {
				s.printValue(diffTone(line), "        ", line)
			}
		default:
			s.printReplacement(f.Path, string(compactJSON(f.Old)), string(compactJSON(f.New)))
		}
	}
}

// printReplacement prints the old and the new value on one line if they fit, and otherwise on a line each.
func (s *session) printReplacement(path, before, after string) {
	lead := "    ~ " + path + ":"
	if room := s.screen.width; columnsOf(lead+" "+before+" -> "+after) <= room || (!s.screen.fitted && len(before+after) <= shownValue) {
		s.printPainted(escape(lead) + " " + s.screen.paint(toneRemoved, before) + " -> " + s.screen.paint(toneAdded, after))
		return
	}
	before, after = fromFirstDifference(before, after)
	s.printf("%s", lead)
	s.printValue(toneRemoved, "        - ", before)
	s.printValue(toneAdded, "        + ", after)
}

// fromFirstDifference drops the start that two long values share, so that cutting them cannot hide all that differs.
func fromFirstDifference(before, after string) (string, string) {
	const context = 30
	a, b, same := []rune(before), []rune(after), 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if max(len(a), len(b)) <= shownValue || same <= context {
		return before, after
	}
	return "…" + string(a[same-context:]), "…" + string(b[same-context:])
}

// printValue cuts a long value, and says so. What is left is broken at the screen's edge, since its spaces are data.
func (s *session) printValue(t tone, lead, value string) {
	value = escape(value)
	shown, rest := []rune(value), ""
	if len(shown) > shownValue {
		shown, rest = shown[:shownValue], fmt.Sprintf("… (%d more characters, which -o json has)", len(shown)-shownValue)
	}
	const indent = "          "
	line := lead
	for _, r := range shown {
		if s.screen.fitted && columnsOf(line+string(r)) > s.screen.width {
			s.printAs(t, "%s", line)
			line = indent
		}
		line += string(r)
	}
	if s.screen.fitted && rest != "" && columnsOf(line+rest) > s.screen.width {
		s.printAs(t, "%s", line)
		line = indent
	}
	s.printPainted(s.screen.paint(t, line) + s.screen.paint(toneFaint, rest))
}

// printDiff prints a unified diff whole, as it is what will be written.
func (s *session) printDiff(unified string) {
	for line := range strings.Lines(unified) {
		s.printAs(diffTone(line), "%s", strings.TrimSuffix(line, "\n"))
	}
}

func diffTone(line string) tone {
	switch {
	case strings.HasPrefix(line, "+"):
		return toneAdded
	case strings.HasPrefix(line, "-"):
		return toneRemoved
	case strings.HasPrefix(line, "@@"):
		return toneFaint
	}
	return tonePlain
}
