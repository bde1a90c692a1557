package main

import (
	"fmt"
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// columnsOf is how much of a terminal's line a text takes once it is escaped.
func columnsOf(text string) int { return displaywidth.String(escape(text)) }

// fill sets words on lines that end in tail, all but the last. The first starts with lead, and the others with indent.
func (sc screen) fill(lead, indent, tail string, words []string) []string {
	var lines []string
	line, empty := lead, true
	for i, word := range words {
		needs := columnsOf(line) + 1 + columnsOf(word)
		if i < len(words)-1 {
			needs += len(tail)
		}
		if !empty && needs > sc.width {
			lines, line, empty = append(lines, line+tail), indent, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return append(lines, line)
}

// wrap breaks prose at spaces to fit the screen.
func (sc screen) wrap(lead, indent, text string) []string {
	return sc.fill(lead, indent, "", proseWords(escape(text)))
}

// fit is wrap for a person, and one line for a program.
func (sc screen) fit(lead, indent, text string) []string {
	if !sc.fitted || columnsOf(lead+text) <= sc.width {
		return []string{lead + text}
	}
	return sc.wrap(lead, indent, text)
}

// proseWords splits at spaces, but keeps whole what may be copied: a command in backticks, and a name with its -n NAMESPACE.
func proseWords(text string) (words []string) {
	glue, quoting := 0, false
	for word := range strings.FieldsSeq(text) {
		if word == "-n" && len(words) > 0 {
			glue = 2
		}
		if glue > 0 || quoting {
			words[len(words)-1] += " " + word
		} else {
			words = append(words, word)
		}
		glue = max(0, glue-1)
		quoting = quoting != (strings.Count(word, "`")%2 == 1 && strings.Count(text, "`")%2 == 0)
	}
	return words
}

// wrapCommand fits a command to the screen with backslashes, so that it can still be pasted. It never breaks a word,
// and keeps a flag with its value, unless only the two together are too long for a line.
func (sc screen) wrapCommand(indent, command string) []string {
	var words []string
	afterFlag, fits := false, func(text string) bool { return columnsOf(indent+"  "+text+` \`) <= sc.width }
	for _, word := range shellWords(command) {
		if last := len(words) - 1; afterFlag && !looksLikeFlag(word) && fits(words[last]+" "+word) == fits(word) {
			words[last] += " " + word
		} else {
			words = append(words, word)
		}
		afterFlag = looksLikeFlag(word) && !strings.Contains(word, "=")
	}
	return sc.fill(indent, indent+"  ", ` \`, words)
}

// fitCommand is a command after the words that lead to it: one line for a program, or if that fits.
func (sc screen) fitCommand(lead, command string) []string {
	if line := lead + " " + command; !sc.fitted || columnsOf(line) <= sc.width {
		return []string{line}
	}
	lines := sc.wrapCommand("  ", command)
	if strings.TrimSpace(lead) == "" {
		return lines
	}
	return append(sc.wrap("", "  ", lead), lines...)
}

// shellWords splits a command at the spaces that no quote or backslash protects, and leaves the quotes on.
func shellWords(command string) (words []string) {
	start, quote := 0, byte(0)
	for i := 0; i < len(command); i++ {
		switch c := command[i]; {
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '"':
			quote = c
		case c == ' ':
			words, start = append(words, command[start:i]), i+1
		}
	}
	return append(words, command[start:])
}

// shorten cuts a text that is longer than most characters, and marks the cut.
func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

// printProse prints a sentence, which stays one line unless a person is reading.
func (s *session) printProse(format string, args ...any) { s.printProseAs(tonePlain, format, args...) }

func (s *session) printProseAs(t tone, format string, args ...any) {
	s.printLines(t, s.screen.fit("", "", fmt.Sprintf(format, args...)))
}

// printWrapped prints a paragraph. Its first line starts with lead, and the others with indent.
func (s *session) printWrapped(lead, indent, text string) {
	s.printWrappedAs(tonePlain, lead, indent, text)
}

func (s *session) printWrappedAs(t tone, lead, indent, text string) {
	s.printLines(t, s.screen.wrap(lead, indent, text))
}

// printList prints a titled list after a blank line, unless it is empty.
func (s *session) printList(title string, items []string) { s.printListAs(tonePlain, title, items) }

func (s *session) printListAs(t tone, title string, items []string) {
	if len(items) == 0 {
		return
	}
	s.printHeading(title + ":")
	for _, item := range items {
		s.printWrappedAs(t, "  - ", "    ", item)
	}
}

// printHeading starts a part of the output.
func (s *session) printHeading(title string) {
	s.printf("")
	s.printWrappedAs(toneHeading, "", "  ", title)
}

func (s *session) printCommand(indent, command string) {
	s.printLines(toneCommand, s.screen.wrapCommand(indent, command))
}
