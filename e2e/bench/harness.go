//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
)

// harness lets a row use the tests' rig. It has only the methods that the rig calls.
type harness struct {
	testing.TB
	ctx      context.Context
	dir      string
	cleanups []func()
	err      error
}

// withRig runs work as a test would be run, and gives its failure.
func (b *bench) withRig(ctx context.Context, work func(t *harness)) error {
	t, done := &harness{ctx: ctx, dir: b.dir}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(t.cleanups) {
				cleanup()
			}
		}()
		work(t)
	}()
	<-done
	return t.err
}

func (t *harness) must(err error) {
	if err != nil {
		t.err = errors.Join(t.err, err)
		runtime.Goexit()
	}
}

func (t *harness) Helper()                           {}
func (t *harness) Context() context.Context          { return t.ctx }
func (t *harness) Cleanup(cleanup func())            { t.cleanups = append(t.cleanups, cleanup) }
func (t *harness) Failed() bool                      { return t.err != nil }
func (t *harness) Fatal(args ...any)                 { t.must(errors.New(fmt.Sprint(args...))) }
func (t *harness) Fatalf(format string, args ...any) { t.must(fmt.Errorf(format, args...)) }
func (t *harness) Logf(format string, args ...any)   { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (t *harness) TempDir() string {
	dir, err := os.MkdirTemp(t.dir, "rig-")
	t.must(err)
	t.Cleanup(func() { t.err = errors.Join(t.err, os.RemoveAll(dir)) })
	return dir
}
