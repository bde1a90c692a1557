package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"
)

// printf writes one line of the result, and never wraps it. Whatever the arguments hold is escaped, line breaks included.
func (s *session) printf(format string, args ...any) { s.printAs(tonePlain, format, args...) }

func (s *session) printAs(t tone, format string, args ...any) {
	s.printPainted(s.screen.paint(t, fmt.Sprintf(format, args...)))
}

func (s *session) printLines(t tone, lines []string) {
	for _, line := range lines {
		s.printPainted(s.screen.paint(t, line))
	}
}

// printPainted writes a line whose every part has been through [screen.paint] or [escape].
func (s *session) printPainted(line string) {
	s.clearProgressForResult()
	_, _ = fmt.Fprintln(s.out, line)
}

// sayf writes a message to standard error, escaped as printf does.
func (s *session) sayf(format string, args ...any) {
	s.say(screenOf(os.Stderr).fit("", "  ", fmt.Sprintf(format, args...)))
}

// sayCommand is sayf for a command to paste, after the words that lead to it.
func (s *session) sayCommand(lead, command string) {
	s.say(screenOf(os.Stderr).fitCommand(lead, command))
}

func (s *session) say(lines []string) {
	s.idle()
	_ = s.out.Flush()
	screenOf(os.Stderr).write(os.Stderr, tonePlain, lines)
}

// outputFlag is -o for a command that prints text or JSON, and perhaps more formats.
func outputFlag(more ...string) cli.Flag {
	formats := english.WordSeries(append([]string{"table", "json"}, more...), "or")
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "table", Usage: "`FORMAT`: " + formats,
		Action: func(_ *cli.Context, format string) error {
			if !slices.Contains(append([]string{"table", "text", "json"}, more...), format) {
				return usagef("-o takes %s, not %q", formats, format)
			}
			return nil
		},
	}
}

func (s *session) wantsJSON() bool { return s.String("output") == "json" }

// printProse prints a sentence. It wraps on a terminal, and stays one line in a pipe.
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
