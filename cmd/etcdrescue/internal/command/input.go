package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// inputLimit is the most that a command reads, and what to do instead.
type inputLimit struct {
	bytes int
	hint  string
}

// inputOptions are the only argument of a command that reads a file or standard input.
type inputOptions struct {
	// path is "-" for standard input.
	path, command string
}

func (o *inputOptions) complete(args arguments) (err error) {
	o.command = args.command
	if len(args.words) > 0 {
		o.path, err = args.one()
		return err
	}
	if terminal.IsTerminal(os.Stdin) {
		return exit.Usagef("%s needs a FILE, or a pipe to its standard input", o.command)
	}
	o.path = "-"
	return nil
}

func (o *inputOptions) read(limit inputLimit) (_ []byte, err error) {
	input := os.Stdin
	if o.path != "-" {
		if input, err = os.Open(o.path); err != nil {
			return nil, err
		}
		defer func() { _ = input.Close() }()
	}
	// The chunks are joined only if they fit, so that a refusal takes no more memory than the limit.
	var chunks [][]byte
	for size := 0; size <= limit.bytes; {
		chunk := make([]byte, 1<<20)
		n, err := io.ReadFull(input, chunk)
		chunks = append(chunks, chunk[:n])
		size += n
		ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if ended && size <= limit.bytes {
			return slices.Concat(chunks...), nil
		} else if err != nil && !ended {
			return nil, err
		}
	}
	return nil, exit.WithHint(fmt.Errorf("the input is over the %d MiB that %s reads", limit.bytes>>20, o.command), "%s", limit.hint)
}
