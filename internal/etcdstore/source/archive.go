package source

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

// openArchive makes an archive's last history the cluster.
func (s *Source) openArchive(ctx context.Context, path string) error {
	s.config.From = append([]string{path}, slices.DeleteFunc(slices.Clone(s.config.From), func(other string) bool { return other == path })...)
	if err := s.openPastAlone(ctx); err != nil {
		return err
	}
	if _, isPartial := s.Data.(reconstructed); isPartial {
		return nil
	}
	newest, err := s.past.View(ctx, 0)
	if err == nil {
		s.Data = withTail{s.past, newest.Revision()}
	}
	return err
}

// findBucket gives the place of the node's backups in a bucket, if it has one, and makes its settings known.
func (s *Source) findBucket(ctx context.Context, store *registry.Store) []string {
	bucket := discover.FindBucket(s.host(), func(name string) map[string][]byte {
		kv, err := store.Get(ctx, store.Layout.Key(registry.Ref{Resource: registry.Secrets, Namespace: "kube-system", Name: name}))
		var secret corev1.Secret
		if kv != nil {
			var value registry.Value
			if value, err = store.Read(ctx, *kv); err == nil {
				err = value.Into(&secret)
			}
		}
		if kv == nil || err != nil {
			s.noteOnce(s.config.Observer.Warning, "the Secret "+name+", which names the bucket with the node's backups, cannot be read")
		}
		return secret.Data
	})
	if bucket == nil || s.config.Unpack.Access == nil {
		return nil
	}
	s.config.Unpack.Access.Know(bucket.Name, bucket.Settings)
	return []string{bucket.Place()}
}
