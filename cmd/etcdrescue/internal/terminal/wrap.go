package terminal

import (
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// Columns is how much of a terminal's line a text takes once it is escaped.
func Columns(text string) int { return displaywidth.String(Escape(text)) }

// fill breaks words into lines that fit the screen. The first line starts with lead, and the others with indent.
// Every line but the last ends in tail.
func (sc Screen) fill(lead, indent, tail string, words []string) []string {
	var lines []string
	line, empty := lead, true
	for i, word := range words {
		needs := Columns(line) + 1 + Columns(word)
		if i < len(words)-1 {
			needs += len(tail)
		}
		if !empty && needs > sc.Width {
			lines = append(lines, line+tail)
			line = indent
			empty = true
		}
		if !empty {
			line += " "
		}
		line += word
		empty = false
	}
	return append(lines, line)
}

// Wrap breaks prose at spaces to fit the screen.
func (sc Screen) Wrap(lead, indent, text string) []string {
	return sc.fill(lead, indent, "", ProseWords(Escape(text)))
}

// Fit wraps the text if the screen is fitted, and otherwise leaves it as one line for a program to read.
func (sc Screen) Fit(lead, indent, text string) []string {
	if !sc.Fitted || Columns(lead+text) <= sc.Width {
		return []string{lead + text}
	}
	return sc.Wrap(lead, indent, text)
}

// ProseWords splits at spaces, but keeps whole what may be copied: a command in backticks, and a name with its -n NAMESPACE.
func ProseWords(text string) (words []string) {
	// glue counts the words that must still join the last one. Backticks quote only if they come in pairs.
	glue, quoting := 0, false
	paired := strings.Count(text, "`")%2 == 0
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

// WrapCommand fits a command to the screen with backslashes, so that it can still be pasted. It never breaks a word,
// and keeps a flag with its value, unless only the two together are too long for a line.
func (sc Screen) WrapCommand(indent, command string) []string {
	var words []string
	afterFlag := false
	fits := func(text string) bool { return Columns(indent+"  "+text+` \`) <= sc.Width }
	for _, word := range shellWords(command) {
		if last := len(words) - 1; afterFlag && !LooksLikeFlag(word) && fits(words[last]+" "+word) == fits(word) {
			words[last] += " " + word
		} else {
			words = append(words, word)
		}
		afterFlag = LooksLikeFlag(word) && !strings.Contains(word, "=")
	}
	return sc.fill(indent, indent+"  ", ` \`, words)
}

// FitCommand lays out a command after the words that introduce it. They share one line if it fits, or if the screen is not fitted.
func (sc Screen) FitCommand(lead, command string) []string {
	if line := lead + " " + command; !sc.Fitted || Columns(line) <= sc.Width {
		return []string{line}
	}
	lines := sc.WrapCommand("  ", command)
	if strings.TrimSpace(lead) == "" {
		return lines
	}
	return append(sc.Wrap("", "  ", lead), lines...)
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
			words = append(words, command[start:i])
			start = i + 1
		}
	}
	return append(words, command[start:])
}

// Shorten cuts a text that is longer than most characters, and marks the cut.
func Shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

// LooksLikeFlag is true of a word that starts with a dash, but for the - that stands for standard input.
func LooksLikeFlag(word string) bool { return len(word) > 1 && word[0] == '-' }
