package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// exampleWord is a quoted or a plain word.
var exampleWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for name, command := range leafCommands("", newApp().Commands) {
		_, examples, _ := strings.Cut(command.Description, "Examples:\n")
		own := 0
		for line := range strings.Lines(examples) {
			_, call, isOurs := strings.Cut(line, "etcdrescue ")
			if !isOurs {
				continue
			}
			call, _, _ = strings.Cut(call, " | ")
			if _, err := orderArgs(newApp(), exampleWord.FindAllString(call, -1)); err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
			if strings.HasPrefix(strings.TrimSpace(call)+" ", name+" ") {
				own++
			}
		}
		if own == 0 {
			t.Errorf("the help of %s has no example of it", name)
		}
	}
}

func TestManPageHasEveryCommandFlagAndExample(t *testing.T) {
	page, err := exec.CommandContext(t.Context(), "etcdrescue", "man-page").Output()
	if err != nil {
		t.Fatal(err)
	}
	for name, command := range leafCommands("", newApp().Commands) {
		_, section, found := strings.Cut(string(page), ".SS\n"+roffEscapes.Replace("etcdrescue "+name))
		section, _, _ = strings.Cut(section, "\n.S")
		if !found || !strings.Contains(section, ".nf\nExamples:") {
			t.Errorf("%s is missing, or its examples are", name)
		}
		for _, flag := range command.Flags {
			if !strings.Contains(section, ".B\n"+roffEscapes.Replace("--"+flag.Names()[0])) {
				t.Errorf("%s lacks --%s", name, flag.Names()[0])
			}
		}
	}
}

func TestTypesAreCompletedWhereverTheUsageStartsWithOne(t *testing.T) {
	startsWithType := regexp.MustCompile(`^\[?(TARGET|TYPE)`)
	for name, command := range leafCommands("", newApp().Commands) {
		if completes := slices.Contains(firstArguments(name), "pods"); completes != startsWithType.MatchString(command.ArgsUsage) {
			t.Errorf("%s %s completes types: %t", name, command.ArgsUsage, completes)
		}
	}
}

// TestBashCompletes calls the script's function as bash does on a tab.
func TestBashCompletes(t *testing.T) {
	const script = `eval "$(etcdrescue completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}; _etcdrescue etcdrescue; echo "${COMPREPLY[*]}"`
	state := filepath.Join(t.TempDir(), "state")
	for typed, want := range map[string]string{
		"de":                              "decode delete describe",
		"co":                              "completion",
		"help unde":                       "undelete",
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
