package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestBashCompletes calls the script's function as bash does on a tab.
func TestBashCompletes(t *testing.T) {
	const script = `eval "$(etcdrescue completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}; _etcdrescue etcdrescue; echo "${COMPREPLY[*]}"`
	state := filepath.Join(t.TempDir(), "state")
	for typed, want := range map[string]string{
		"de":                              "decode delete describe",
		"co":                              "completion",
		"help unde":                       "undelete",
		"help stuck-p":                    "stuck-pod",
		"--snapshot a.db sc":              "scan",
		"snapshot sa":                     "salvage save",
		"audit show ":                     "last",
		"get persistentv":                 "persistentvolumeclaims persistentvolumes",
		"delete pod x --yes --dr":         "--dry-run",
		"get pods --dr":                   "",
		"get pods --end":                  "--endpoints",
		"delete pod x --accept node-":     "node-alive node-unfenced",
		"scan --check=crd":                "crd-missing crd-stuck",
		"scan -o ":                        "json prometheus table",
		"scan --snapshot ":                "",
		"delete pod x --yes --reason ok ": "",
		"nonsense ":                       "",
	} {
		bash := exec.CommandContext(t.Context(), "bash", "-c", script, "bash", "etcdrescue "+typed)
		bash.Env = []string{"PATH=" + os.Getenv("PATH"), "ETCDRESCUE_HOST_ROOT=" + t.TempDir(), "ETCDRESCUE_STATE_DIR=" + state}
		if got, err := bash.CombinedOutput(); err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%q completes to %q (%v), want %q", typed, got, err, want)
		}
	}
}
