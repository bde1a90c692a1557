package rig

import (
	"context"
	"errors"
	"testing"
	"time"
)

const attemptTimeout = 20 * time.Second

var errNotYet = errors.New("the condition does not hold")

// Until waits for probe to hold, and otherwise fails the test with "timed out waiting for " + what.
func (e *Etcd) Until(what string, probe func() bool) {
	e.t.Helper()
	eventually(e.t, what, func(context.Context) error { return holds(probe()) })
}

// eventually repeats attempt until it succeeds, and reports its last error if it never does.
func eventually(t testing.TB, what string, attempt func(context.Context) error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(pollInterval) {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		err := attempt(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Since(start) > waitLimit {
			t.Fatalf("timed out waiting for %s: %v", what, err)
		}
	}
}

func holds(condition bool) error {
	if !condition {
		return errNotYet
	}
	return nil
}

// deadline bounds one call. Unlike the test's own context, it also works during clean-up.
func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	t.Cleanup(cancel)
	return ctx
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
