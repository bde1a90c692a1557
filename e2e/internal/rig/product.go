package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// productVariable names a binary that is already built. Nothing can be built inside Isolate.
const productVariable = "ETCDRESCUE_E2E_PRODUCT"

var product struct {
	once   sync.Once
	output []byte
	err    error
}

// Product builds etcdrescue from this tree, once for all tests, and returns the binary's path.
// It goes in the tree's own bin folder, where the next run finds it up to date.
func Product(t testing.TB) string {
	t.Helper()
	if built := os.Getenv(productVariable); built != "" {
		return built
	}
	module, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	must(t, err)
	root := filepath.Dir(string(module))
	path := filepath.Join(root, "bin", "e2e", "etcdrescue")
	product.once.Do(func() {
		build := exec.CommandContext(t.Context(), "go", "build", "-o", path, "./cmd/etcdrescue")
		build.Dir = root
		product.output, product.err = build.CombinedOutput()
	})
	if product.err != nil {
		t.Fatalf("building etcdrescue: %v\n%s", product.err, product.output)
	}
	return path
}
