package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// session is one run of one command: its flags, its output and what it has opened.
type session struct {
	*cli.Context
	ctx context.Context
	// out is standard output. A failed write is reported when the command ends.
	out     *bufio.Writer
	opened  []io.Closer
	spinner *spinner
	// willVerify is set while opening a file whose checksum will be verified.
	willVerify bool
}

// action adapts a command's function to urfave/cli.
func action(run func(*session) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		s := &session{Context: c, ctx: c.Context, out: bufio.NewWriterSize(os.Stdout, 64<<10)}
		err := run(s)
		s.idle()
		if flushErr := s.out.Flush(); flushErr != nil && (err == nil || errors.Is(err, errFound)) {
			err = fmt.Errorf("writing the output: %w", flushErr)
		}
		for _, closer := range slices.Backward(s.opened) {
			if closeErr := closer.Close(); closeErr != nil {
				s.sayf("warning: %v", closeErr)
			}
		}
		return err
	}
}

// closeLater closes something when the command ends.
func (s *session) closeLater(closer io.Closer) { s.opened = append(s.opened, closer) }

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

// commaList reads a flag that repeats, or takes commas. A value with "=" in it is kept whole, as a key may hold a comma.
func (s *session) commaList(flag string) (values []string) {
	for _, value := range s.StringSlice(flag) {
		if strings.Contains(value, "=") {
			values = append(values, value)
		} else {
			values = append(values, strings.Split(value, ",")...)
		}
	}
	return values
}

func (s *session) wantsJSON() bool { return s.String("output") == "json" }

// wantArgs checks the number of arguments against the command's usage line.
func (s *session) wantArgs(least, most int) error {
	if n := s.NArg(); n < least || n > most {
		return withHint(usagef("%s was given %s", s.Command.Name, count(n, "argument")), "usage: %s %s", s.Command.HelpName, s.Command.ArgsUsage)
	}
	return nil
}

func namespaceFlag() cli.Flag {
	return &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the `NAMESPACE` to work in"}
}

func allNamespacesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "all-namespaces", Aliases: []string{"A"}, Usage: "work in every namespace"}
}

func selectorFlag() cli.Flag {
	return &cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "only objects whose labels match `SELECTOR`"}
}

func showSecretsFlag() cli.Flag {
	return &cli.BoolFlag{Name: "show-secrets", Usage: "print the values of Secrets"}
}
