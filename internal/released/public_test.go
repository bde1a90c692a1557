package released

import (
	"go/build"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryPublicPackageIsImportedByAnExample(t *testing.T) {
	var public []*build.Package
	shown := map[string]bool{}
	err := fs.WalkDir(os.DirFS(root), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		if name := entry.Name(); name == "internal" || name == "testdata" || strings.HasPrefix(name, ".") {
			return fs.SkipDir
		}
		p, err := build.ImportDir(filepath.Join(root, dir), 0)
		if err != nil || p.IsCommand() || len(p.GoFiles) == 0 {
			return nil // nothing here can be imported
		}
		p.ImportPath = path.Join(module, dir)
		public = append(public, p)
		for imported, places := range p.XTestImportPos {
			for _, place := range places {
				shown[imported] = shown[imported] || filepath.Base(place.Filename) == "example_test.go"
			}
		}
		return nil
	})
	if err != nil || len(public) == 0 {
		t.Fatalf("no package was found: %v", err)
	}
	for _, p := range public {
		if !shown[p.ImportPath] {
			t.Errorf("no example imports %s: move it under internal, or give it an example", p.ImportPath)
		}
	}
}
