package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// ErrNoCipher means that a value would have to be encrypted, and cannot be.
var ErrNoCipher = errors.New("no encryption configuration was given")

// maxWitnesses is enough that a few damaged values do not hide how a resource is stored.
const maxWitnesses = 8

// LastWritten shows how the API server stores a resource now. It returns the newest value, and
// after it a few more that name the same encryption key or, like it, none. Unreadable plaintext is left out.
func (s *Store) LastWritten(ctx context.Context, resource Resource) ([]etcdstore.KeyValue, error) {
	type sealing struct{ provider, keyName string }
	bySealing := map[sealing][]etcdstore.KeyValue{}
	for _, dir := range s.Layout.Dirs(resource, "") {
		err := s.Walk(ctx, etcdstore.Prefix(dir), func(kv etcdstore.KeyValue) error {
			provider, keyName, encrypted := EncryptedWith(kv.Value)
			how := sealing{provider, keyName}
			kept := bySealing[how]
			at, _ := slices.BinarySearchFunc(kept, kv, func(a, b etcdstore.KeyValue) int { return cmp.Compare(b.ModRevision, a.ModRevision) })
			if at >= maxWitnesses || (encrypted && keyName == "") {
				return nil
			}
			if _, err := ParseValue(kv.Value); encrypted || err == nil {
				bySealing[how] = slices.Insert(kept, at, kv)[:min(len(kept)+1, maxWitnesses)]
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	var newest []etcdstore.KeyValue
	for _, kept := range bySealing {
		if newest == nil || kept[0].ModRevision > newest[0].ModRevision {
			newest = kept
		}
	}
	return newest, nil
}

// refusePlaintext keeps a value from being stored in the clear where the API server encrypts. That would
// expose it and, without an identity provider, fail every list of its resource.
func (s *Store) refusePlaintext(ctx context.Context, resource Resource) error {
	if _, known := s.inTheClear.Load(resource); known {
		return nil
	}
	// Most resources are not encrypted, which their first few values show at little cost.
	const sampleSize = 32
	sampled, mayEncrypt := 0, false
	err := s.Walk(ctx, etcdstore.Prefix(s.Layout.Dirs(resource, "")[0]), func(kv etcdstore.KeyValue) error {
		sampled++
		if _, _, mayEncrypt = EncryptedWith(kv.Value); mayEncrypt || sampled == sampleSize {
			return etcdstore.ErrStop
		}
		return nil
	})
	var newest []etcdstore.KeyValue
	if err == nil && mayEncrypt {
		newest, err = s.LastWritten(ctx, resource)
	}
	if err != nil {
		return err
	}
	if len(newest) > 0 && bytes.HasPrefix(newest[0].Value, encryptedPrefix) {
		return fmt.Errorf("this cluster encrypts %s, and %w", resource, ErrNoCipher)
	}
	s.inTheClear.Store(resource, true)
	return nil
}
