package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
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

// hintError adds the next step to an error.
type hintError struct {
	error
	hint string
	// command follows the hint, and is ready to paste.
	command string
}

func (e *hintError) Unwrap() error { return e.error }

func withHint(err error, format string, args ...any) error {
	return &hintError{error: err, hint: fmt.Sprintf(format, args...)}
}

// withCommand is withHint for a hint that ends in a command.
func withCommand(err error, lead, command string) error { return &hintError{err, lead, command} }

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

func hintFor(err error) string {
	if hinted, ok := errors.AsType[*hintError](err); ok {
		return hinted.hint
	}
	switch {
	case errors.Is(err, registry.ErrSeveralClusters):
		return "choose one with --prefix"
	case errors.Is(err, etcdstore.ErrCompacted):
		return "etcd keeps only the last few minutes of history; for anything older, give --from a member's data folder or a snapshot"
	}
	return fileHint(err)
}
