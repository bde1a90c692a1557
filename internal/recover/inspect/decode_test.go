package inspect_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keyless() *registry.Store { return &registry.Store{Layout: registry.NewLayout()} }

func decodeToTree(t *testing.T, input []byte) (tree map[string]any) {
	t.Helper()
	objects, err := inspect.Decode(t.Context(), keyless(), input, "")
	check(t, err)
	printer, err := output.NewPrinter(output.Options{Format: "json", Form: served.Form{ManagedFields: true}})
	check(t, err)
	var out strings.Builder
	skipped, err := printer.PrintObjects(&out, objects)
	if err != nil || len(skipped) > 0 {
		t.Fatal(skipped, err)
	}
	check(t, utiljson.Unmarshal([]byte(out.String()), &tree))
	return tree
}

func TestDecodeAgreesWithKubernetesOwnTestData(t *testing.T) {
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	check(t, err)
	paths, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata", "HEAD", "*.pb"))
	check(t, err)
	compared := 0
	for _, path := range paths {
		stored, err := os.ReadFile(path)
		check(t, err)
		manifest, err := os.ReadFile(strings.TrimSuffix(path, ".pb") + ".json")
		check(t, err)
		var want map[string]any
		check(t, utiljson.Unmarshal(manifest, &want))
		// Options, and the reviews that an API server sends to webhooks, are never stored.
		meta, _ := want["metadata"].(map[string]any)
		if version, _ := want["apiVersion"].(string); meta["name"] == nil || strings.HasPrefix(version, "imagepolicy.") || strings.HasPrefix(version, "apidiscovery.") {
			continue
		}
		compared++
		if diff := cmp.Diff(want, decodeToTree(t, stored)); diff != "" {
			t.Errorf("decoding %s (-want +got):\n%s", filepath.Base(path), diff)
		}
		value, err := inspect.Encode(manifest, "")
		check(t, err)
		delete(meta, "resourceVersion")
		delete(meta, "selfLink")
		if diff := cmp.Diff(want, decodeToTree(t, value.Bytes())); diff != "" || value.Encoding != registry.Protobuf {
			t.Errorf("encoding %s as %s (-want +got):\n%s", filepath.Base(path), value.Encoding, diff)
		}
	}
	if compared < 120 {
		t.Errorf("only %d of %d kinds were compared", compared, len(paths))
	}
}

func configMap(t *testing.T, name, text string) string {
	manifest, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]string{"name": name}, "data": map[string]string{"a": text}})
	check(t, err)
	value, err := inspect.Encode(manifest, "")
	check(t, err)
	return string(value.Bytes())
}

func TestDecodeSplitsPlainOutputAroundBadValuesAndLinesLikeKeys(t *testing.T) {
	input := "/registry/configmaps/x/a\n" + configMap(t, "a", "one\n/registry/configmaps/x/fake\n/bin/sh") + "\n" +
		"/registry/configmaps/x/b\n" + configMap(t, "b", "\n/usr")[:40] + "\n" +
		"/registry/secrets/x/c\nk8s:enc:aescbc:v1:key1:\n/noise\n" +
		"/registry/configmaps/x/d\n" + configMap(t, "d", "last") + "\n"
	objects, err := inspect.Decode(t.Context(), keyless(), []byte(input), "")
	check(t, err)
	var got []string
	for _, o := range objects {
		got = append(got, fmt.Sprint(o.Ref.Name, " ", o.Err == nil, o.Locked()))
	}
	if diff := cmp.Diff([]string{"a true false", "b false false", "c false true", "d true false"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeShowsAnUnknownKindByNumber(t *testing.T) {
	stored := strings.Replace(configMap(t, "odd", "text"), "ConfigMap", "Novelties", 1)
	want := map[string]any{
		"apiVersion": "v1", "kind": "Novelties", "metadata": map[string]any{"name": "odd"},
		"#2": map[string]any{"#1": "a", "#2": "text"},
	}
	if diff := cmp.Diff(want, decodeToTree(t, []byte(stored))); diff != "" {
		t.Error(diff)
	}
}
