package terminal

import (
	"bytes"
	"io"
	"os"
	"strings"
)

// verbatimOutput is standard output for text that a program may parse: exact in a pipe, and escaped on a terminal.
type verbatimOutput struct {
	t        *Terminal
	terminal bool
}

// Verbatim is standard output for a library that does its own layout.
func (t *Terminal) Verbatim() io.Writer { return verbatimOutput{t, IsTerminal(os.Stdout)} }

func (o verbatimOutput) Write(data []byte) (int, error) {
	o.t.clearProgressForResult()
	if !o.terminal {
		return o.t.out.Write(data)
	}
	var safe bytes.Buffer
	for rest := string(data); rest != ""; {
		i := strings.IndexAny(rest, "\n\t")
		if i < 0 {
			safe.WriteString(Escape(rest))
			break
		}
		safe.WriteString(Escape(rest[:i]) + rest[i:i+1])
		rest = rest[i+1:]
	}
	_, err := safe.WriteTo(o.t.out)
	return len(data), err
}
