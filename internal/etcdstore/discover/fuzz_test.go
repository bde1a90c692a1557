package discover_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

// FuzzNodeFiles replaces one file of a node's tree. Discovery must give an error, or something to read.
func FuzzNodeFiles(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	var trees []*txtar.Archive
	for i, path := range paths {
		tree, err := txtar.ParseFile(path)
		if err != nil {
			f.Fatal(err)
		}
		trees = append(trees, tree)
		for j, file := range tree.Files {
			if len(file.Data) > 0 {
				f.Add(uint8(i), uint8(j), file.Data)
			}
		}
	}
	f.Fuzz(func(t *testing.T, tree, replaced uint8, content []byte) {
		root := t.TempDir()
		for i, file := range trees[int(tree)%len(trees)].Files {
			if i == int(replaced) {
				file.Data = content
			}
			path := filepath.Join(root, file.Name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, file.Data, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		discover.FindPast(discover.Host{Root: root})
		if node, err := discover.Find(discover.Host{Root: root}); err == nil && len(node.Endpoints) == 0 && node.Database == "" {
			t.Errorf("%q gives a node with no source: %+v", content, node)
		}
	})
}
