package registry_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

func TestDigestWithoutStatus(t *testing.T) {
	const (
		pod    = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web","labels":{"app":"a"},"managedFields":[{"manager":"one"}]},"spec":{"nodeName":"n1"},"status":{"phase":"Pending"}}`
		secret = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"web"},"type":"first"}`
	)
	for _, encoding := range []registry.Encoding{registry.Protobuf, registry.JSON, registry.CBOR} {
		digest := func(object string) uint64 {
			value, err := registry.EncodeValue([]byte(object), encoding)
			if err != nil {
				t.Fatal(err)
			}
			return value.DigestWithoutStatus()
		}
		for _, c := range []struct {
			object, from, to string
			same             bool
		}{
			{pod, "Pending", "Running", true}, {pod, `"one"`, `"two"`, true}, {pod, "n1", "n2", false}, {pod, `"a"`, `"b"`, false},
			// Its field 3 is the one that a pod uses for status.
			{secret, "first", "other", false},
		} {
			if same := digest(c.object) == digest(strings.Replace(c.object, c.from, c.to, 1)); same != c.same {
				t.Errorf("%s, %s to %s: the same digest is %t", encoding, c.from, c.to, same)
			}
		}
	}
}
