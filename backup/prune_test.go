package backup

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

func TestCopiesStayUntilTheLastRunThatNeedsThemExpires(t *testing.T) {
	for _, later := range []time.Duration{time.Hour, 0} {
		state := State{Dir: t.TempDir(), Disk: durable.OS{}}
		var sum string
		for _, state.Keep = range []time.Duration{time.Nanosecond, later, time.Nanosecond} {
			var err error
			sum, _, err = state.KeepCopies(t.Context(), Owner{Plan: "a.plan"}, []byte("{}"))
			must(t, err)
		}
		if pruned, err := state.Prune(t.Context(), Pruning{}); err != nil || len(pruned) > 0 {
			t.Errorf("with a keep of %v, it removed %v, %v", later, pruned, err)
		}
		_, err := state.ReadCopies(sum)
		must(t, err)
		_, err = state.Prune(t.Context(), Pruning{Before: time.Now()})
		if left, _ := state.glob("*/*"); err != nil || len(left) > 0 {
			t.Errorf("%v, and it left %v", err, left)
		}
	}
}

func TestADamagedReceiptRemovesNothing(t *testing.T) {
	state := State{Dir: filepath.Join(t.TempDir(), "state"), Disk: durable.OS{}}
	precious := []string{"../outside", "operations/x/backup-001.jsonl", "evidence/x/file"}
	for _, name := range append(precious, "receipts/x.partial") {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(state.Dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(state.Dir, name), nil, 0o600))
	}
	receipts := []string{`{"version":2,"path":"evidence/x","expires":"2001-01-01T00:00:00Z"}`, `{"version":1,"path":"evidence/x","expi`}
	for _, path := range []string{"../outside", "operations/x/backup-001.jsonl", "operations/x", "evidence/..", "evidence", ".", ""} {
		receipts = append(receipts, `{"version":1,"expires":"2001-01-01T00:00:00Z","path":"`+path+`"}`)
	}
	for i, receipt := range receipts {
		must(t, os.WriteFile(filepath.Join(state.Dir, "receipts", string(rune('a'+i))+".json"), []byte(receipt), 0o600))
	}
	var warnings []string
	pruned, err := state.Prune(t.Context(), Pruning{Warn: func(text string) { warnings = append(warnings, text) }})
	if want := []Pruned{{Path: filepath.Join(state.Dir, "receipts/x.partial")}}; err != nil || !slices.Equal(pruned, want) || len(warnings) != len(receipts) {
		t.Errorf("it removed %v, and said %v, %v", pruned, warnings, err)
	}
	for _, name := range precious {
		_, err := os.Stat(filepath.Join(state.Dir, name))
		must(t, err)
	}
}
