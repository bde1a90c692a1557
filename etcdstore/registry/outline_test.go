package registry_test

import (
	"encoding/json"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

func TestOutlineKeepsNamesAndTypes(t *testing.T) {
	value, err := registry.ParseValue([]byte(`{"kind": "DB", "metadata": {"name": "a"},
		"spec": {"metadata": {"n": 1.0}, "ratio": 0.25, "big": 1e9, "on": false, "none": null, "items": [{"a": "x"}, {"a": "y"}, 7, 8, []]}}`))
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"kind":"","spec":{"metadata":{"n":0},"ratio":0.5,"big":0,"on":true,"none":null,"items":[{"a":""},0,[]]}}`
	if got, err := value.Outline(); got != want || err != nil {
		t.Fatalf("got %s, %v\nwant %s", got, err, want)
	}
}

func FuzzOutline(f *testing.F) {
	f.Add([]byte(`{"a": [1, 1, {"b": "\u00e9"}], "metadata": {}, "a": -0.5}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := registry.ParseValue(data)
		if err != nil || value.Encoding != registry.JSON {
			return
		}
		if outline, err := value.Outline(); err == nil && !json.Valid([]byte(outline)) {
			t.Fatalf("the outline of %q is no JSON: %s", data, outline)
		}
	})
}

// FuzzDefinitions holds the quick validation of a CRD to the verdict of the API server's decoder.
func FuzzDefinitions(f *testing.F) {
	const head = `{"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition", `
	for _, schema := range []string{
		`{"type": "object", "properties": {"a": {"items": {"maximum": 1.5, "default": [1]}, "additionalProperties": false}}}`,
		`{"items": {"type": 3}}`, `{"items": [{"type": "string"}]}`, `{"items": [{"type": 3}]}`, `{"additionalProperties": {"required": "a"}}`,
		`{"additionalProperties": "yes"}`, `{"additionalProperties": null}`, `{"maxLength": 1.5}`, `{"maxLength": "1"}`, `{"maximum": 1e999}`,
	} {
		f.Add(`"spec": {"validation": {"openAPIV3Schema": ` + schema + `}}}`)
	}
	f.Add(`"metadata": {"creationTimestamp": "yesterday"}}`)
	f.Add(`"spec": {"conversion": {"webhookClientConfig": {"caBundle": "not base64"}}}}`)
	f.Fuzz(func(t *testing.T, rest string) {
		value, err := registry.ParseValue([]byte(head + rest))
		if err != nil || !value.Known() || value.Kind != "CustomResourceDefinition" {
			return
		}
		_, want := value.Typed()
		if got := value.Validate(registry.Definitions); (got == nil) != (want == nil) {
			t.Fatalf("%s: Validate gives %v, and the decoder %v", rest, got, want)
		}
		_, _ = value.Schemas()
	})
}
