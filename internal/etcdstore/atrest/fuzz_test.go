package atrest_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
)

// FuzzOpen gives the local providers values that no API server wrote. Only aescbc, which has no tag, may open one.
func FuzzOpen(f *testing.F) {
	path := filepath.Join(f.TempDir(), "encryption.yaml")
	if err := os.WriteFile(path, []byte(header+rule("secrets", provider("aescbc", "a"), provider("aesgcm", "a"), provider("secretbox", "a"))), 0o600); err != nil {
		f.Fatal(err)
	}
	ring, err := atrest.Load(path)
	if err != nil {
		f.Fatal(err)
	}
	for _, kind := range []string{"aescbc", "aesgcm", "secretbox", "kms"} {
		for _, size := range []int{0, 15, 16, 24, 32, 48} {
			f.Add(kind+":v1:a:", make([]byte, size))
		}
	}
	f.Fuzz(func(t *testing.T, prefix string, body []byte) {
		stored := append([]byte("k8s:enc:"+prefix), body...)
		original := bytes.Clone(stored)
		opened, err := ring.Open(t.Context(), registry.Secrets, secretKey, stored)
		if kind, _, _ := registry.EncryptedWith(stored); (err == nil && kind != "aescbc") || !bytes.Equal(stored, original) {
			t.Errorf("%q opens to %q, %v, and is now %q", original, opened, err, stored)
		}
	})
}

// FuzzConfiguration checks that any file gives an error or a keyring, and that no error or warning holds the seed's key.
func FuzzConfiguration(f *testing.F) {
	const secret = "c2VjcmV0IGlzIHNlY3VyZQ=="
	f.Add([]byte(header + rule("secrets", `{aescbc: {keys: [{name: a, secret: "`+secret+`"}]}}`)))
	path := filepath.Join(f.TempDir(), "encryption.yaml")
	f.Fuzz(func(t *testing.T, content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		ring, err := atrest.Load(path)
		said := fmt.Sprint(err)
		if err == nil {
			said = fmt.Sprint(ring.Warnings(), ring.Close())
		}
		if bytes.Contains(content, []byte(`, secret: "`+secret+`"}`)) && strings.Contains(said, secret) {
			t.Errorf("%q gives %s", content, said)
		}
	})
}
