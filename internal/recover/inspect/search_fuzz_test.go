package inspect

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// FuzzSearch walks any value that an API server could decode. Each match must say where it is.
func FuzzSearch(f *testing.F) {
	pod := []byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{"app":"web"}},"spec":{"containers":[{"name":"web","resources":{"limits":{"cpu":"1"}}}]}}`)
	value, err := registry.EncodeValue(pod, registry.Protobuf)
	if err != nil {
		f.Fatal(err)
	}
	f.Add("web", value.Bytes())
	f.Add("(?i)^W|1", pod)
	f.Fuzz(func(t *testing.T, expression string, stored []byte) {
		pattern, patternErr := NewPattern(expression, true)
		value, err := registry.ParseValue(stored)
		if patternErr != nil || err != nil || value.Validate("") != nil {
			return
		}
		matches, _ := newFieldWalker(pattern).search(served.Object{Value: value}, true)
		for _, match := range matches {
			if match.Path == "" {
				t.Errorf("%q is found in %q, at no path", expression, stored)
			}
		}
	})
}

func TestSearchReadsPastWhatTheAPIServerSkips(t *testing.T) {
	// A ConfigMap's unknown field 15 is a varint of more than 64 bits. Its metadata, with the name web, comes after that.
	const body = "\x78\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x50" + "\x0a\x05\x0a\x03web"
	value, err := registry.ParseValue([]byte("k8s\x00\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x12" + body))
	if err == nil {
		_, err = value.Typed()
	}
	pattern, patternErr := NewPattern("web", false)
	if err != nil || patternErr != nil {
		t.Fatal(err, patternErr)
	}
	if matches, _ := newFieldWalker(pattern).search(served.Object{Value: value}, true); len(matches) != 1 || matches[0].Path != "metadata.name" {
		t.Errorf("found %+v, want metadata.name", matches)
	}
}
