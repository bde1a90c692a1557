// Package released holds the Go API to what releases have shown of it.
package released

import (
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	module = "github.com/etcdrescue/etcdrescue/"
	root   = "../.."
)

// Each folder of testdata is an example_test.go, byte for byte as it was released. Never edit one: add a changed example beside it.
func TestReleasedExamplesCompile(t *testing.T) {
	examples, err := filepath.Glob("testdata/*")
	if err != nil || len(examples) == 0 {
		t.Fatalf("no examples were found: %v", err)
	}
	for _, dir := range examples {
		example, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, imported := range example.Imports {
			if path, ours := strings.CutPrefix(imported, module); ours {
				// This also tells go test that a cached result depends on the package's files.
				if _, err := os.ReadDir(filepath.Join(root, path)); err != nil {
					t.Errorf("%s imports a package that has moved: %v", dir, err)
				}
			}
		}
		if output, err := exec.CommandContext(t.Context(), "go", "build", "./"+dir).CombinedOutput(); err != nil {
			t.Errorf("%s no longer compiles: %v\n%s", dir, err, output)
		}
	}
}
