package registry_test

import (
	"fmt"
	"log"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

func ExampleLayout_Parse() {
	ref, _ := registry.NewLayout(registry.DefaultPrefix).Parse("/registry/services/specs/shop/web")
	fmt.Println(ref.Resource, ref.Namespace, ref.Name)
	// Output: services shop web
}

// An edit works on the wire, so it keeps the fields that this build does not know.
func ExampleValue_Edit() {
	value, err := registry.EncodeValue([]byte(`{"apiVersion": "v1", "kind": "Service", "metadata": {"finalizers": ["a/b", "c/d"]}}`), registry.Protobuf)
	if err == nil {
		value, err = value.Edit(registry.RemoveFinalizer("a/b"))
	}
	if err != nil {
		log.Fatal(err)
	}
	meta, err := value.Meta()
	fmt.Println(value.Encoding, meta.Finalizers, err)
	// Output: protobuf [c/d] <nil>
}
