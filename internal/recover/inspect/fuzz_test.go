package inspect_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/output"
)

// FuzzDecode checks that no input passes in silence, and that whatever decodes can be printed.
func FuzzDecode(f *testing.F) {
	const pod = "k8s\x00\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x05\x0a\x03\x0a\x01a"
	for _, input := range []string{
		pod, pod + "\n", "/registry/pods/x/a\n" + pod + "\n/registry/secrets/x/b\nk8s:enc:aescbc:v1:key1:\n/noise\n", "/registry/health",
		`{"header":{},"kvs":[{"key":"L2E=","mod_revision":7,"value":"eyJraW5kIjoiQSJ9"}]}`, "\xd9\xd9\xf7\xa1\x44kind\x43Pod",
		`{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"CustomResourceDefinition","metadata":{"name":"a.b.c"},"spec":{"version":"v1"}}`,
		"k8s\x00\x0a\x09\x0a\x02v9\x12\x03New\x12\x09\x0a\x03\x0a\x01a\x12\x02\x08\x01",
	} {
		f.Add([]byte(input))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		objects, err := inspect.Decode(t.Context(), keyless(), input, "")
		if (err == nil) != (len(objects) > 0) {
			t.Fatalf("%d objects, %v", len(objects), err)
		}
		if err != nil {
			return
		}
		printer, err := output.NewPrinter(output.Options{Format: "json"})
		check(t, err)
		_, err = printer.PrintObjects(io.Discard, objects)
		check(t, err)
	})
}

// FuzzEncode checks that whatever encode writes reads back, and is written the same again.
func FuzzEncode(f *testing.F) {
	f.Add([]byte("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: {a: Yg==}\n"))
	f.Add([]byte("\ufeff# one\r\n---\r\n{\"apiVersion\": \"a.b/v1\", \"kind\": \"A\", \"size\": 9007199254740993}\r\n"))
	f.Fuzz(func(t *testing.T, manifest []byte) {
		value, err := inspect.Encode(manifest, "")
		if err != nil {
			return
		}
		read, err := registry.ParseValue(value.Bytes())
		check(t, err)
		text, err := read.JSON()
		check(t, err)
		again, err := inspect.Encode(text, "")
		check(t, err)
		if textAgain, _ := again.JSON(); !bytes.Equal(text, textAgain) {
			t.Errorf("%s became %s", text, textAgain)
		}
	})
}
