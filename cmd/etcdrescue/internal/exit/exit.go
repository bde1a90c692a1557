// Package exit is how a command ends: its exit code, and an error's message with the next step.
package exit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Code is what the process exits with. docs/safety.md lists them.
type Code int

// The exit codes.
const (
	OK          Code = 0
	Failed      Code = 1
	Usage       Code = 2
	Found       Code = 3
	Refused     Code = 4
	Partial     Code = 5
	Incomplete  Code = 6
	Interrupted Code = 130
)

// exitError is an error that decides the exit code. With no cause it prints nothing.
type exitError struct {
	code  Code
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }

// ErrFound ends a command that looked, found something and has already said so.
var ErrFound error = &exitError{code: Found}

// With gives an error its exit code.
func With(code Code, err error) error { return &exitError{code, err} }

// Decided reports whether an error already has its exit code.
func Decided(err error) bool {
	decided, ok := errors.AsType[*exitError](err)
	return ok && decided != nil
}

// Usagef is an error in the command line.
func Usagef(format string, args ...any) error {
	return &exitError{Usage, fmt.Errorf(format, args...)}
}

// Report is the one place that prints an error and turns it into an exit code.
func Report(ctx context.Context, w *os.File, err error) Code {
	if err == nil {
		return OK
	}
	code, message := Failed, err.Error()
	if decided, ok := errors.AsType[*exitError](err); ok {
		code = decided.code
	} else if ctx.Err() != nil {
		code, message = Interrupted, "interrupted; nothing was changed"
	} else if errors.Is(err, registry.ErrBadTarget) {
		code = Usage
	}
	if message == "" {
		return code
	}
	sc := terminal.ScreenOf(w)
	for line := range strings.Lines(message) {
		sc.Write(w, terminal.Heading, sc.Fit("etcdrescue: ", "  ", strings.TrimSuffix(line, "\n")))
	}
	if hinted, ok := errors.AsType[*hintError](err); ok && hinted.command != "" {
		sc.Write(w, terminal.Plain, sc.FitCommand(strings.TrimSpace("hint: "+hinted.hint), hinted.command))
	} else if hint := hintFor(err); hint != "" {
		sc.Write(w, terminal.Plain, sc.Fit("hint: ", "  ", hint))
	}
	return code
}
