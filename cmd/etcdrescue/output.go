package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"
)

// printf writes one line of the result. Whatever the arguments hold is escaped, line breaks included.
func (s *session) printf(format string, args ...any) {
	s.makeWay()
	_, _ = fmt.Fprintln(s.out, escape(fmt.Sprintf(format, args...)))
}

// sayf writes one line to the person rather than to the result, escaped as printf does.
func (s *session) sayf(format string, args ...any) {
	s.idle()
	_ = s.out.Flush()
	_, _ = fmt.Fprintln(os.Stderr, escape(fmt.Sprintf(format, args...)))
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

// outputFlag is -o for a command that prints text or JSON.
func outputFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "table", Usage: "`FORMAT`: table or json",
		Action: func(_ *cli.Context, format string) error {
			if !slices.Contains([]string{"table", "text", "json"}, format) {
				return usagef("-o takes table or json, not %q", format)
			}
			return nil
		},
	}
}

func (s *session) wantsJSON() bool { return s.String("output") == "json" }
