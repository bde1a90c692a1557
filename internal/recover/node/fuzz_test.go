package node_test

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// FuzzReport checks that a report which is accepted says the same after it has been written again.
func FuzzReport(f *testing.F) {
	sample, err := os.ReadFile(frozen)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Fuzz(func(t *testing.T, content []byte) {
		report, err := node.Decode(bytes.NewReader(content))
		if err != nil {
			return
		}
		written, err := json.Marshal(report)
		if err != nil {
			return // a time zone that Go reads and does not write
		}
		if again, err := node.Decode(bytes.NewReader(written)); err != nil || !slices.Equal(again.Problems(), report.Problems()) {
			t.Errorf("%s is read differently from %s: %v", written, content, err)
		}
	})
}
