package recover_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestTamperingIsFoundOut(t *testing.T) {
	byLine := func(change func([][]byte) [][]byte) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.Join(change(slices.Collect(bytes.Lines(data))), nil) }
	}
	damages := map[string]func([]byte) []byte{
		"edited":              func(data []byte) []byte { return bytes.Replace(data, []byte("payments"), []byte("paymants"), 1) },
		"cut within a line":   func(data []byte) []byte { return data[:len(data)-20] },
		"cut at a line's end": byLine(func(lines [][]byte) [][]byte { return lines[:len(lines)-1] }),
		"missing its start":   byLine(func(lines [][]byte) [][]byte { return lines[1:] }),
		"reordered":           byLine(func(lines [][]byte) [][]byte { return append(lines[1:], lines[0]) }),
		"emptied":             func([]byte) []byte { return nil },
	}
	w := demoWorld(t)
	start := w.keys()
	for _, name := range []string{"audit.jsonl", "operations/*/backup-001.jsonl"} {
		for how, damage := range damages {
			w.reset(start)
			w.forgetState()
			w.apply(plan.Delete{Targets: targets(t, "ns/payments")})
			paths, err := filepath.Glob(filepath.Join(w.state().Dir, name))
			must(t, err)
			data, err := os.ReadFile(paths[0])
			must(t, err)
			must(t, os.WriteFile(paths[0], damage(data), 0o600))

			deleted := w.keys()
			if result, err := w.rescuer().Undo(t.Context(), "last"); !errors.Is(err, recover.ErrRefused) || result.Status != audit.Refused {
				t.Errorf("%s %s: undo gives %s, %v", name, how, result.Status, err)
			}
			w.want("after a refused undo", deleted)
			// The refusal has added a record, which must not have healed the log.
			if verification, err := w.state().Verify(""); err != nil || len(verification.Problems) == 0 {
				t.Errorf("%s %s: %+v, %v", name, how, verification, err)
			}
		}
	}
}

func TestARewrittenLogNeedsAKeptHead(t *testing.T) {
	w := demoWorld(t)
	head := w.apply(plan.Delete{Targets: targets(t, "ns/payments")}).AuditHead
	w.undo("last")
	for _, wantProblems := range []int{0, 1} {
		if verification, err := w.state().Verify(head); err != nil || len(verification.Problems) != wantProblems {
			t.Fatalf("%+v, %v", verification, err)
		}
		w.forgetState()
		w.apply(plan.Delete{Selection: &plan.Selection{Type: "events", AllNamespaces: true}})
	}
}

func TestATornLastLineIsNoTampering(t *testing.T) {
	w := demoWorld(t)
	before := w.keys()
	w.apply(plan.Delete{Targets: targets(t, "ns/payments")})
	log, err := os.OpenFile(filepath.Join(w.state().Dir, "audit.jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = log.WriteString(`{"version":1,"sequence":3,"ti`)
	must(t, errors.Join(err, log.Close()))
	if verification, err := w.state().Verify(""); err != nil || len(verification.Problems) > 0 || len(verification.Notes) != 1 {
		t.Fatalf("%+v, %v", verification, err)
	}
	w.undo("last")
	w.want("after undo", before)
	if operations := w.operations(); len(operations) != 2 {
		t.Fatalf("the log has %d operations", len(operations))
	}
}
