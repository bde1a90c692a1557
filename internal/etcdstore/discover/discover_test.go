package discover_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

// Each file in testdata is a node's tree, below what must be found in it.
func TestTrees(t *testing.T) {
	trees, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(trees) == 0 {
		t.Fatalf("no trees: %v", err)
	}
	asSaved := map[string]func(name, content string) string{
		"clean": func(_, content string) string { return content },
		"CRLF":  func(_, content string) string { return strings.ReplaceAll(content, "\n", "\r\n") },
		"BOM, comments and a second document": func(name, content string) string {
			if filepath.Ext(name) != ".yaml" {
				return content
			}
			return "\ufeff# edited\n---\n" + content + "---\nspec: {containers: []}\n"
		},
	}
	for _, tree := range trees {
		archive, err := txtar.ParseFile(tree)
		if err != nil {
			t.Fatal(err)
		}
		for way, save := range asSaved {
			t.Run(filepath.Base(tree)+"/"+way, func(t *testing.T) {
				root := t.TempDir()
				for _, file := range archive.Files {
					path := filepath.Join(root, file.Name)
					if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
						t.Fatal(err)
					}
					if err := os.WriteFile(path, []byte(save(file.Name, string(file.Data))), 0o600); err != nil {
						t.Fatal(err)
					}
				}
				got := strings.ReplaceAll(describe(discover.Find(discover.Host{Root: root})), root, "ROOT")
				if diff := cmp.Diff(string(archive.Comment), got); diff != "" {
					t.Errorf("-want +got:\n%s", diff)
				}
			})
		}
	}
}

func describe(node *discover.Node, err error) string {
	if err != nil {
		return "error " + err.Error() + "\n"
	}
	var b strings.Builder
	line := func(name string, values ...string) {
		if value := strings.Join(values, " "); value != "" {
			b.WriteString(name + " " + value + "\n")
		}
	}
	line(node.Distribution, node.Evidence)
	line("endpoints", node.Endpoints...)
	line("database", node.Database)
	line("cacert", node.CACert)
	line("cert", node.Cert)
	line("key", node.Key)
	line("prefixes", node.Prefixes...)
	line("encryption", node.EncryptionConfig)
	for _, other := range node.Elsewhere {
		line("elsewhere "+other.Resource, other.Endpoints...)
	}
	return b.String()
}
