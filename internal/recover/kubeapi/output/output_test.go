package output

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

const fixtures = "../../../../e2e/testdata/"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openFixture(t *testing.T, name string) *served.Reader {
	store, err := registry.Open(t.Context(), etcdtest.Open(t, etcdtest.Gunzip(t, fixtures+name+".db.gz")), registry.Options{})
	check(t, err)
	if strings.HasPrefix(name, "encrypted") {
		keyring, err := atrest.Load(fixtures + name + ".encryption.json")
		check(t, err)
		store.Cipher = keyring
	}
	reader, err := served.NewReader(t.Context(), store)
	check(t, err)
	return reader
}

func printAll(t *testing.T, reader *served.Reader, resource, format string) string {
	queries, err := reader.Queries(t.Context(), served.Request{Args: []string{resource}, AllNamespaces: true})
	check(t, err)
	printer, err := NewPrinter(Options{Format: format, ShowNamespace: true, Escape: func(s string) string { return s }})
	check(t, err)
	var out strings.Builder
	_, err = printer.Print(t.Context(), &out, reader, queries)
	check(t, err)
	return out.String()
}

func TestPrintsWhatKubectlPrinted(t *testing.T) {
	for _, name := range []string{"incidents-1.34", "encrypted-1.34"} {
		reader := openFixture(t, name)
		data, err := os.ReadFile(etcdtest.Gunzip(t, fixtures+name+".kubectl.json.gz"))
		check(t, err)
		var recorded struct {
			Objects map[string][]unstructured.Unstructured
			Tables  map[string]string
		}
		check(t, json.Unmarshal(data, &recorded))
		if len(recorded.Objects) < 10 || len(recorded.Tables) < 10 {
			t.Fatalf("%s records too little", name)
		}
		for resource, items := range recorded.Objects {
			list := &unstructured.UnstructuredList{Items: items, Object: map[string]any{
				"apiVersion": "v1", "kind": "List", "metadata": map[string]any{"resourceVersion": ""},
			}}
			for format, printer := range map[string]printers.ResourcePrinter{"json": &printers.JSONPrinter{}, "yaml": &printers.YAMLPrinter{}} {
				var want strings.Builder
				check(t, printer.PrintObj(list, &want))
				if diff := cmp.Diff(want.String(), printAll(t, reader, resource, format)); diff != "" {
					t.Errorf("%s: get %s -o %s (-kubectl +ours):\n%s", name, resource, format, diff)
				}
			}
		}
		for resource, want := range recorded.Tables {
			ageless := func(table string) string { return anyAge.ReplaceAllStringFunc(table, padAge) }
			if diff := cmp.Diff(ageless(want), ageless(printAll(t, reader, resource, ""))); diff != "" {
				t.Errorf("%s: get %s (-kubectl +ours):\n%s", name, resource, diff)
			}
		}
	}
}

// anyAge takes in the padding after an age, which depends on its length.
var anyAge = regexp.MustCompile(` \d+s\b *`)

func padAge(string) string { return " AGE " }

func TestIndentEqualsEncodingJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	texts := []string{"", "a", "b", "ab", "a b", `"`, `\`, `a\"`, "{[,:]}", "<", "é", "\n", "\u2028", "A", "!"}
	var value func(depth int) any
	value = func(depth int) any {
		switch kind := random.IntN(6); {
		case kind < 2 && depth < 5:
			fields := map[string]any{}
			for range random.IntN(5) {
				fields[texts[random.IntN(len(texts))]] = value(depth + 1)
			}
			return fields
		case kind == 2 && depth < 5:
			items := make([]any, random.IntN(4))
			for i := range items {
				items[i] = value(depth + 1)
			}
			return items
		}
		return []any{nil, true, 7, random.Int64(), -0.5, texts[random.IntN(len(texts))]}[random.IntN(6)]
	}
	for range 3000 {
		v := value(0)
		compact, err := json.Marshal(v)
		check(t, err)
		want, err := json.MarshalIndent(v, "    ", "    ")
		check(t, err)
		if got := appendIndented(nil, compact, 1); !bytes.Equal(got, want) {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	}
}
