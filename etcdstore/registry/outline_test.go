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
