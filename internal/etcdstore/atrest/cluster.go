package atrest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ErrNotInUse means that none of the given files can read what the API server last wrote, so it runs with a different file.
var ErrNotInUse = errors.New("the encryption configuration is not the one that this cluster uses")

// ForCluster is the keyring as a cipher for one cluster's stores. It seals only with a file that opens what the
// cluster last wrote of the same resource: a key that has since been retired would give a value
// that the API server cannot open, and one such value fails every list.
func (r *Keyring) ForCluster() registry.ClusterCipher {
	return &clusterCipher{Keyring: r, writers: map[registry.Resource]*Keyring{}}
}

type clusterCipher struct {
	*Keyring

	mu      sync.Mutex
	writers map[registry.Resource]*Keyring
}

// Seal hides the keyring's own, which would not look at the cluster.
func (c *clusterCipher) Seal(context.Context, registry.Resource, string, []byte) ([]byte, error) {
	return nil, errors.New("a cluster's cipher seals only through a store")
}

func (c *clusterCipher) SealIn(ctx context.Context, store *registry.Store, resource registry.Resource, key string, plain []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writers[resource] == nil {
		writer, err := c.writerOf(ctx, store, resource)
		if err != nil {
			return nil, err
		}
		c.writers[resource] = writer
	}
	return c.writers[resource].Seal(ctx, resource, key, plain)
}

func (c *clusterCipher) writerOf(ctx context.Context, store *registry.Store, resource registry.Resource) (*Keyring, error) {
	witnesses, err := store.LastWritten(ctx, resource)
	if err != nil || len(witnesses) == 0 {
		return c.Keyring, err
	}
	var failure error
	for _, file := range c.configs {
		for _, witness := range witnesses {
			err := file.reads(ctx, resource, witness)
			if err == nil {
				return &Keyring{configs: []*config{file}}, nil
			} else if failure == nil {
				failure = fmt.Errorf("%w: %s was written last, and %w", ErrNotInUse, witness.Key, err)
			}
		}
	}
	return nil, failure
}

// reads returns nil if an API server with this file could read the value.
func (c *config) reads(ctx context.Context, resource registry.Resource, kv etcdstore.KeyValue) error {
	entries := c.entriesFor(resource)
	provider, keyName, encrypted := registry.EncryptedWith(kv.Value)
	if !encrypted {
		if len(entries) > 0 && !slices.ContainsFunc(entries, entry.isIdentity) {
			return fmt.Errorf("is not encrypted, though %s has no identity provider for %s", c.path, resource)
		}
		return nil
	}
	if _, err := open(ctx, entries, kv.Key, kv.Value); err != nil {
		return fmt.Errorf("is encrypted with %s key %q, which %s cannot open: %w", provider, keyName, c.path, err)
	}
	return nil
}
