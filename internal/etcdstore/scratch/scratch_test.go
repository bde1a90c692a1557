package scratch

import (
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASweepTakesOnlyWhatDeadRunsLeft(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", dir)
	alive, err := NewFolder("alive")
	must(t, err)
	dead, err := NewFolder("dead")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dead.Path, "secret"), nil, 0o600))
	must(t, dead.held.Close()) // as the kernel does
	released, link := filepath.Join(dir, "etcdrescue-sandbox-123"), filepath.Join(dir, "etcdrescue-link-1.scratch")
	must(t, os.Mkdir(released, 0o700))
	must(t, os.Symlink(elsewhere, link))
	must(t, Sweep())
	for path, stays := range map[string]bool{alive.Path: true, released: true, link: true, elsewhere: true, dead.Path: false} {
		if _, err := os.Lstat(path); (err == nil) != stays {
			t.Errorf("%s: %v", path, err)
		}
	}
	must(t, alive.Close())
	if _, err := os.Lstat(alive.Path); err == nil {
		t.Error("a closed folder stays")
	}
}

func TestAFileHasNoNameInItsFolder(t *testing.T) {
	dir := t.TempDir()
	file, err := NewFile(dir)
	must(t, err)
	_, err = file.WriteString("secret")
	must(t, err)
	content, err := os.ReadFile(file.Path)
	if names, _ := os.ReadDir(dir); err != nil || string(content) != "secret" || len(names) > 0 {
		t.Errorf("it holds %q, %v, and the folder %v", content, err, names)
	}
	must(t, file.Close())
}
