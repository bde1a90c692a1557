package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

type exitCode int

const (
	exitOK          exitCode = 0
	exitFailed      exitCode = 1
	exitUsage       exitCode = 2
	exitFound       exitCode = 3
	exitRefused     exitCode = 4
	exitPartial     exitCode = 5
	exitInterrupted exitCode = 130
)

// exitError is an error that decides the exit code. With no cause it prints nothing.
type exitError struct {
	code  exitCode
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }

// errFound ends a command that looked, found something and has already said so.
var errFound = &exitError{code: exitFound}

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// report is the one place that prints an error and turns it into an exit code.
func report(ctx context.Context, w *os.File, err error) exitCode {
	if err == nil {
		return exitOK
	}
	code, message := exitFailed, err.Error()
	if decided, ok := errors.AsType[*exitError](err); ok {
		code = decided.code
	} else if ctx.Err() != nil {
		code, message = exitInterrupted, "interrupted; nothing was changed"
	} else if errors.Is(err, registry.ErrBadTarget) {
		code = exitUsage
	}
	if message == "" {
		return code
	}
	sc := screenOf(w)
	for line := range strings.Lines(message) {
		sc.write(w, toneHeading, sc.fit("etcdrescue: ", "  ", strings.TrimSuffix(line, "\n")))
	}
	if hinted, ok := errors.AsType[*hintError](err); ok && hinted.command != "" {
		sc.write(w, tonePlain, sc.fitCommand(strings.TrimSpace("hint: "+hinted.hint), hinted.command))
	} else if hint := hintFor(err); hint != "" {
		sc.write(w, tonePlain, sc.fit("hint: ", "  ", hint))
	}
	return code
}
