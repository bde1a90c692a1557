package inspect

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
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
