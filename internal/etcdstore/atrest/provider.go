package atrest

import (
	"context"
	"crypto/aes"
	"encoding/base64"
	"errors"
	"fmt"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
)

var errWrongKey = errors.New("the key with that name is not the one that encrypted it, or the value is damaged")

func (c *config) entriesOf(p apiserverv1.ProviderConfiguration) ([]entry, error) {
	given := 0
	for _, isSet := range []bool{p.AESCBC != nil, p.AESGCM != nil, p.Secretbox != nil, p.KMS != nil, p.Identity != nil} {
		if isSet {
			given++
		}
	}
	switch {
	case given != 1:
		return nil, errors.New("it must be exactly one of aescbc, aesgcm, secretbox, kms and `identity: {}`")
	case p.AESCBC != nil:
		return localEntries("aescbc", p.AESCBC.Keys, newCBC)
	case p.AESGCM != nil:
		return localEntries("aesgcm", p.AESGCM.Keys, newGCM)
	case p.Secretbox != nil:
		return localEntries("secretbox", p.Secretbox.Keys, newSecretbox)
	case p.KMS != nil:
		return c.kmsEntries(p.KMS)
	}
	return []entry{{}}, nil
}

func localEntries(provider string, keys []apiserverv1.Key, build func(secret []byte) (localKey, error)) ([]entry, error) {
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has no keys", provider)
	}
	entries := make([]entry, len(keys))
	for i, key := range keys {
		if key.Name == "" {
			return nil, fmt.Errorf("%s keys[%d] has no name", provider, i)
		}
		secret, err := base64.StdEncoding.DecodeString(key.Secret)
		if err != nil {
			return nil, fmt.Errorf("the secret of %s key %q is not base64", provider, key.Name)
		}
		transformer, err := build(secret)
		if err != nil {
			return nil, fmt.Errorf("the secret of %s key %q has %d bytes: %w", provider, key.Name, len(secret), err)
		}
		entries[i] = entry{
			prefix: []byte("k8s:enc:" + provider + ":v1:" + key.Name + ":"), transformer: transformer, unauthenticated: provider == "aescbc",
		}
	}
	return entries, nil
}

// localKey is a key from the file itself. It reports every failure to decrypt as errWrongKey.
type localKey struct {
	value.Transformer
	shortest int
}

func (k localKey) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	if len(data) < k.shortest {
		return nil, false, errWrongKey
	}
	plain, stale, err := k.Transformer.TransformFromStorage(ctx, data, key)
	if err != nil {
		return nil, false, errWrongKey
	}
	return plain, stale, nil
}

var errAESKeySize = errors.New("it needs 16, 24 or 32")

func newCBC(secret []byte) (localKey, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return localKey{}, errAESKeySize
	}
	// Upstream's reader panics on a value that is an IV alone.
	return localKey{aestransformer.NewCBCTransformer(block), 2 * aes.BlockSize}, nil
}

func newGCM(secret []byte) (localKey, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return localKey{}, errAESKeySize
	}
	transformer, err := aestransformer.NewGCMTransformer(block)
	return localKey{Transformer: transformer}, err
}

func newSecretbox(secret []byte) (localKey, error) {
	if len(secret) != 32 {
		return localKey{}, errors.New("it needs 32")
	}
	return localKey{Transformer: secretbox.NewSecretboxTransformer([32]byte(secret))}, nil
}
