package inspect

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
)

func TestOwnership(t *testing.T) {
	const owned = `{"f:status":{},"f:spec":{
		"f:containers":{"k:{\"name\":\"apple\"}":{".":{},"f:image":{}}},
		"f:ports":{"k:{\"port\":80}":{"f:name":{}},"k:{\"port\":81}":{"f:protocol":{}}}}}`
	for text, want := range map[string]bool{
		"status.phase":                      true,
		"spec.replicas":                     false,
		"spec.containers[name=apple]":       true,
		"spec.containers[name=apple].image": true,
		"spec.containers[name=apple].args":  false,
		"spec.containers[name=app].image":   false,
		"spec.ports[1].protocol":            true,
		"spec.ports[1].targetPort":          false,
	} {
		path, err := fieldpath.Parse(text)
		if got := ownsAny([]byte(owned), []Field{{New: "x", steps: path}}); err != nil || got != want {
			t.Errorf("%s is owned: %t, want %t (%v)", text, got, want, err)
		}
	}
}
