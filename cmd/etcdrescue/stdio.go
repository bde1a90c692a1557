package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// verbatimOutput is standard output for text that a program may parse: exact in a pipe, and escaped on a terminal.
type verbatimOutput struct {
	s        *session
	terminal bool
}

func (s *session) verbatim() io.Writer { return verbatimOutput{s, isTerminal(os.Stdout)} }

func (o verbatimOutput) Write(data []byte) (int, error) {
	if o.s.clearProgressForResult(); !o.terminal {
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

// inputLimit is the most that a command reads, and what to do instead.
type inputLimit struct {
	bytes int
	hint  string
}

// readInput reads the file named by the only argument, or else standard input.
func (s *session) readInput(limit inputLimit) ([]byte, error) {
	if err := s.wantArgs(0, 1); err != nil {
		return nil, err
	}
	if s.NArg() == 0 && isTerminal(os.Stdin) {
		return nil, usagef("%s needs a FILE, or a pipe to its standard input", s.Command.Name)
	}
	input := os.Stdin
	if path := s.Args().First(); s.NArg() == 1 && path != "-" {
		var err error
		if input, err = os.Open(path); err != nil {
			return nil, err
		}
		s.closeLater(input)
	}
	// The chunks are joined only if they fit, so that a refusal takes no more memory than the limit.
	var chunks [][]byte
	for size := 0; size <= limit.bytes; {
		chunk := make([]byte, 1<<20)
		n, err := io.ReadFull(input, chunk)
		chunks, size = append(chunks, chunk[:n]), size+n
		if ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); ended && size <= limit.bytes {
			return slices.Concat(chunks...), nil
		} else if err != nil && !ended {
			return nil, err
		}
	}
	return nil, withHint(fmt.Errorf("the input is over the %d MiB that %s reads", limit.bytes>>20, s.Command.Name), "%s", limit.hint)
}
