package main

import (
	"strings"
	"unicode/utf8"
)

// screenWidth is what prose is wrapped to.
const screenWidth = 100

// wrap breaks prose at spaces to fit the screen. The first line starts with lead, and the others with indent.
func wrap(lead, indent, text string) []string {
	var lines []string
	line, empty := lead, true
	for word := range strings.FieldsSeq(escape(text)) {
		if !empty && utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > screenWidth {
			lines, line, empty = append(lines, line), indent, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return append(lines, line)
}

func (s *session) printWrapped(lead, indent, text string) {
	for _, line := range wrap(lead, indent, text) {
		s.printf("%s", line)
	}
}

// printList prints a titled list after a blank line, unless it is empty.
func (s *session) printList(title string, items []string) {
	if len(items) == 0 {
		return
	}
	s.printf("")
	s.printf("%s:", title)
	for _, item := range items {
		s.printWrapped("  - ", "    ", item)
	}
}

func (s *session) printCommand(indent, command string) {
	for _, line := range wrapCommand(indent, command) {
		s.printf("%s", line)
	}
}

// wrapCommand fits a command to the screen with backslashes, so that it can still be pasted. It never breaks a word.
func wrapCommand(indent, command string) []string {
	var lines []string
	line, empty := indent, true
	for _, word := range shellWords(command) {
		if !empty && utf8.RuneCountInString(line+" "+word+` \`) > screenWidth {
			lines, line, empty = append(lines, line+` \`), indent+"  ", true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return append(lines, line)
}

// shellWords splits what package shell has joined, and leaves the quotes on.
func shellWords(command string) (words []string) {
	start, quoted := 0, false
	for i := 0; i < len(command); i++ {
		switch c := command[i]; {
		case c == '\\' && !quoted:
			i++
		case c == '\'':
			quoted = !quoted
		case c == ' ' && !quoted:
			words, start = append(words, command[start:i]), i+1
		}
	}
	return append(words, command[start:])
}
