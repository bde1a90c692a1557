package registry

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// maxWitnesses is enough that a few damaged values do not hide how a resource is stored.
const maxWitnesses = 8

// LastWritten shows how the API server stores a resource now. It returns the newest value, and
// after it a few more that name the same encryption key or, like it, none. Torn plaintext is left out.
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
