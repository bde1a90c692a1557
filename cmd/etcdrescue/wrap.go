package main

import (
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// columnsOf is how much of a terminal's line a text takes once it is escaped.
func columnsOf(text string) int { return displaywidth.String(escape(text)) }

// fill breaks words into lines that fit the screen. The first line starts with lead, and the others with indent.
// Every line but the last ends in tail.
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

// fit wraps the text if the screen is fitted, and otherwise leaves it as one line for a program to read.
func (sc screen) fit(lead, indent, text string) []string {
	if !sc.fitted || columnsOf(lead+text) <= sc.width {
		return []string{lead + text}
	}
	return sc.wrap(lead, indent, text)
}

// proseWords splits at spaces, but keeps whole what may be copied: a command in backticks, and a name with its -n NAMESPACE.
func proseWords(text string) (words []string) {
	// glue counts the words that must still join the last one. Backticks quote only if they come in pairs.
	glue, quoting, paired := 0, false, strings.Count(text, "`")%2 == 0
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
		if paired && strings.Count(word, "`")%2 == 1 {
			quoting = !quoting
		}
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

// fitCommand lays out a command after the words that introduce it. They share one line if it fits, or if the screen is not fitted.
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
