package embedded_test

import (
	"context"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func TestASnapshotStartsWhileOtherProgramsAreStarted(t *testing.T) {
	first := etcdtest.Start(t, embedded.Options{})
	first.Put("/greeting", []byte("hello"))
	snapshot := first.Save()

	// The kernel copies a program's arguments before it closes the files that the fork inherited, so many make that take longer.
	arguments := slices.Repeat([]string{"a"}, 100_000)
	forking, stop := context.WithCancel(t.Context())
	var forkers sync.WaitGroup
	defer forkers.Wait()
	defer stop()
	for range 4 {
		forkers.Go(func() {
			for forking.Err() == nil {
				_ = exec.CommandContext(forking, "true", arguments...).Run() // only the fork matters
			}
		})
	}
	for range 3 {
		t.Run("", func(t *testing.T) {
			if got := etcdtest.Start(t, embedded.Options{Snapshot: snapshot}).Dump()["/greeting"]; got == "" {
				t.Error("the snapshot's key is missing")
			}
		})
	}
}
