package inspect

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/internal/fieldpath"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

// leaves lists the texts and numbers in an object's JSON.
func leaves(node any) (found []string) {
	switch node := node.(type) {
	case map[string]any:
		for _, field := range node {
			found = append(found, leaves(field)...)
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

// Search reads typed objects, and skips values by their bytes. Its answers must be those that each object's JSON gives.
func TestSearchAgreesWithTheJSON(t *testing.T) {
	store, err := registry.Open(t.Context(), etcdtest.Open(t, etcdtest.Gunzip(t, "../../e2e/testdata/demo.db.gz")), registry.Options{})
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
				} else if err != nil || field == nil || !(expression.MatchString(path[len(path)-1].Name) || fmt.Sprint(field) == "0" || field == "") {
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
