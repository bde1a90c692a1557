package node_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// The sample was taken on the rig's real node. Never rewrite it: a new format adds a file beside it.
const frozen = "testdata/v1.json"

func TestVersion1StaysReadable(t *testing.T) {
	content, err := os.ReadFile(frozen)
	if err != nil {
		t.Fatal(err)
	}
	report, err := node.Decode(bytes.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	again, err := json.MarshalIndent(report, "", "  ")
	if diff := cmp.Diff(strings.TrimSpace(string(content)), string(again)); err != nil || diff != "" {
		t.Errorf("reading it loses something (%v):\n%s", err, diff)
	}
	if problems := strings.Join(report.Problems(), "\n"); !strings.Contains(problems, "the pod busy-mount/app has stopped, but process") {
		t.Errorf("problems: %s", problems)
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	const head = `{"version": 1, "node": "n", "taken": "2030-01-01T12:00:00Z", "gaps": [], `
	for content, want := range map[string]string{
		"":                           "it is empty",
		"Node real at 2030":          "it is not what `etcdrescue node -o json` prints",
		`{"findings": []}`:           "it lacks one of",
		head + `"staged": []}`:       "it lacks one of",
		head + `"pods": [{"uid":`:    "unexpected end",
		head + `"pods": []} {}`:      "after top-level value",
		`{"version": 2, "pods": {}}`: "use a newer etcdrescue",
		head + `"pods": [{}]}`:       "no UID",
		head + `"pods": [{"uid": "u", "running": [{"pid": -1}]}]}`:                "negative PID",
		head + `"pods": [], "staged": [{"path": "/m", "holders": [{"pid": 0}]}]}`: "has no PID",
		head + `"pods": [{"uid": "u", "mounts": [{"path": "-a"}]}]}`:              "not absolute",
	} {
		if _, err := node.Decode(strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", content, err, want)
		}
	}
}
