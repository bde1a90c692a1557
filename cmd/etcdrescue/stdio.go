package main

import (
	"bytes"
	"io"
	"os"
	"strings"
)

// verbatimOutput is standard output for text that a program may parse: exact in a pipe, and escaped on a terminal.
type verbatimOutput struct {
	s        *session
	terminal bool
}

func (s *session) verbatim() io.Writer { return verbatimOutput{s, isTerminal(os.Stdout)} }

func (o verbatimOutput) Write(data []byte) (int, error) {
	if o.s.makeWay(); !o.terminal {
		return o.s.out.Write(data)
	}
	var safe bytes.Buffer
	for rest := string(data); rest != ""; {
		i := strings.IndexAny(rest, "\n\t")
		if i < 0 {
			safe.WriteString(escape(rest))
			break
		}
		safe.WriteString(escape(rest[:i]) + rest[i:i+1])
		rest = rest[i+1:]
	}
	_, err := safe.WriteTo(o.s.out)
	return len(data), err
}

// readInput reads the file named by the only argument, or else standard input.
func (s *session) readInput() ([]byte, error) {
	if err := s.wantArgs(0, 1); err != nil {
		return nil, err
	}
	if path := s.Args().First(); s.NArg() == 1 && path != "-" {
		return os.ReadFile(path)
	}
	if s.NArg() == 0 && isTerminal(os.Stdin) {
		return nil, usagef("%s needs a FILE, or a pipe to its standard input", s.Command.Name)
	}
	return io.ReadAll(os.Stdin)
}
