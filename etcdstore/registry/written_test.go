package registry_test

import (
	"errors"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func TestSealWritesNoPlaintextAmongEncryptedValues(t *testing.T) {
	store, err := registry.Open(t.Context(), etcdtest.Open(t, etcdtest.Gunzip(t, "../../e2e/testdata/encrypted-1.34.db.gz")), registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]error{"/registry/secrets/shop/new": registry.ErrNoCipher, "/registry/pods/shop/new": nil, "/registry/jobs/shop/first": nil} {
		if _, err := store.Seal(t.Context(), key, registry.Value{}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", key, err, want)
		}
	}
}
