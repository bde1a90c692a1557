package main

import (
	"bytes"
	"encoding/json"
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
	s.makeWay()
	_, _ = fmt.Fprintln(s.out, line)
}

// sayf writes a sentence to the person rather than to the result, escaped as printf does.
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

func (s *session) printJSON(value any) error {
	s.idle()
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, _ = s.out.Write(escapeJSON(buffer.Bytes()))
	return nil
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
