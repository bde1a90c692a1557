package inspect

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// leaves lists the texts and numbers in an object's JSON, outside managedFields.
func leaves(node any) (found []string) {
	switch node := node.(type) {
	case map[string]any:
		for name, field := range node {
			if name != "managedFields" {
				found = append(found, leaves(field)...)
			}
		}
	case []any:
		for _, item := range node {
			found = append(found, leaves(item)...)
		}
	case string, int64:
		if text := fmt.Sprint(node); text != "" && text != "0" {
			found = append(found, text)
		}
	}
	return found
}

// Search reads protobuf on the wire, and skips values by their bytes. Its answers must be those that each object's JSON gives.
func TestSearchAgreesWithTheJSON(t *testing.T) {
	store, err := registry.Open(t.Context(), etcdtest.Open(t, etcdtest.Gunzip(t, "../../../e2e/testdata/demo.db.gz")), registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	reader, err := served.NewReader(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	trees, texts := map[string]map[string]any{}, map[string][]string{}
	var samples []string
	err = store.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		// Base64 is searched decoded.
		if o := served.Read(t.Context(), store, kv); o.Err == nil && o.Ref.Name != "" && !o.IsSecret() {
			trees[kv.Key], _, err = treeOf(o)
			texts[kv.Key] = leaves(trees[kv.Key])
			samples = append(samples, texts[kv.Key]...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	slices.Sort(samples)
	samples = slices.Compact(samples)
	expressions := []string{"(?i)GRÜSS|SHOP", "(?i)GRÜß", "(?i)Registry.EXAMPLE/App", "(?i)\u212Aube-SYSTEM", "(?i)-25t", `^80$`, `20\d\d-\d\d-`, "app:[0-9]+$", "(web)+|x", `^1Gi$`, `"`, "\n"}
	for random := rand.New(rand.NewPCG(1, 2)); len(expressions) < 120; {
		sample := []rune(samples[random.IntN(len(samples))])
		start := random.IntN(len(sample))
		expressions = append(expressions, regexp.QuoteMeta(string(sample[start:min(len(sample), start+3+random.IntN(12))])))
	}
	for _, text := range expressions {
		expression := regexp.MustCompile(text)
		pattern, _ := NewPattern(text, true)
		if literal, whole := expression.LiteralPrefix(); whole && !strings.HasPrefix(text, "^") {
			pattern, _ = NewPattern(literal, false)
		}
		found := map[string]int{}
		_, err := Search(t.Context(), reader, pattern, SearchOptions{}, func(matches []Match) error {
			for _, match := range matches {
				if trees[match.Key] == nil {
					continue
				}
				path, err := fieldpath.Parse(match.Path)
				if err != nil {
					return err
				}
				field, err := path.Get(trees[match.Key])
				if values := leaves(field); len(values) == 1 && fmt.Sprint(field) == values[0] && expression.MatchString(values[0]) {
					found[match.Key]++
				} else if err != nil || field == nil || (!expression.MatchString(path[len(path)-1].Name) && len(values) > 0) {
					t.Errorf("%q is not at %s of %s, which is %v (%v)", text, match.Path, match.Key, field, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for key, values := range texts {
			if want := len(slices.DeleteFunc(slices.Clone(values), func(v string) bool { return !expression.MatchString(v) })); found[key] != want {
				t.Errorf("%q is found %d times in %s, want %d", text, found[key], key, want)
			}
		}
	}
}

// k8s.io/api keeps an object of each kind with every field set.
func TestSearchReachesEveryFieldOfEveryKind(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "testdata", "HEAD", "*.pb"))
	if err != nil || len(files) < 100 {
		t.Fatalf("%d files, %v", len(files), err)
	}
	anything, _ := NewPattern("(?s).", true)
	walker := newFieldWalker(anything)
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		var o served.Object
		if o.Value, err = registry.ParseValue(data); err != nil {
			t.Fatal(err)
		}
		// Options and the like are never stored.
		tree, _, err := treeOf(o)
		if metadata, _ := tree["metadata"].(map[string]any); err != nil || !o.Value.Known() || metadata["name"] == nil {
			continue
		}
		matches, _ := walker.search(o, true)
		var found []string
		for _, match := range matches {
			if match.Path == "metadata.resourceVersion" {
				continue // which etcd never holds
			}
			path, _ := fieldpath.Parse(match.Path)
			field, err := path.Get(tree)
			// One map holds a time that is null.
			if err != nil || (field == nil && match.Value != "") {
				t.Errorf("%s has no %s: %v", filepath.Base(file), match.Path, err)
			}
			found = append(found, leaves(field)...)
		}
		want := leaves(tree)
		if slices.Sort(found); !slices.Equal(found, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: %d of its %d values are found", filepath.Base(file), len(found), len(want))
		}
	}
}
