package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Cipher is an API server's encryption at rest. It is safe for concurrent use.
type Cipher interface {
	// Open decrypts a value that starts with "k8s:enc:".
	Open(ctx context.Context, resource Resource, key string, stored []byte) ([]byte, error)
	// Seal gives the bytes that the API server would store: plain itself, if the resource is not encrypted.
	Seal(ctx context.Context, resource Resource, key string, plain []byte) ([]byte, error)
}

// ClusterCipher is a [Cipher] that must look at the cluster to choose the key that it seals with.
type ClusterCipher interface {
	Cipher
	// SealIn is Seal for the cluster as store has it. [Store.Seal] calls it with itself, so the cipher follows the store's revision.
	SealIn(ctx context.Context, store *Store, resource Resource, key string, plain []byte) ([]byte, error)
}

// Options say how to read a source. The zero value detects the prefix, reads the newest revision and decrypts nothing.
type Options struct {
	Prefixes []string
	Revision int64
	Cipher   Cipher
}

// Store is one cluster at one revision.
type Store struct {
	etcdstore.View
	Source etcdstore.Source
	Layout Layout
	// Cipher is nil if no encryption configuration was given.
	Cipher Cipher

	// inTheClear holds the resources that were found not to be encrypted.
	inTheClear *sync.Map
}

// Open pins a revision of source. The caller still closes source.
func Open(ctx context.Context, source etcdstore.Source, options Options) (s *Store, err error) {
	err = etcdstore.RetryCompacted(func() error {
		s, err = open(ctx, source, options)
		return err
	})
	return s, err
}

func open(ctx context.Context, source etcdstore.Source, options Options) (*Store, error) {
	view, err := source.View(ctx, options.Revision)
	if err != nil {
		return nil, err
	}
	s := &Store{View: view, Source: source, Layout: NewLayout(options.Prefixes...), Cipher: options.Cipher, inTheClear: new(sync.Map)}
	if len(options.Prefixes) == 0 {
		if s.Layout, err = DetectLayout(ctx, view); err != nil {
			return nil, err
		}
	} else if clusters, err := withNamespaces(ctx, view, s.Layout.prefixes); err != nil {
		return nil, err
	} else if len(clusters) > 1 {
		return nil, fmt.Errorf("%w, under %s", ErrSeveralClusters, strings.Join(clusters, " and "))
	}
	return s, nil
}

// At is the same cluster at another revision; 0 means the newest.
func (s *Store) At(ctx context.Context, revision int64) (*Store, error) {
	view, err := s.Source.View(ctx, revision)
	if err != nil {
		return nil, err
	}
	other := *s
	other.View = view
	return &other, nil
}

// StartOver calls read with store and, if a compaction cuts it short, again with the store at revision; 0 means the newest.
// A fixed revision is tried again too, since the compaction may have removed only earlier history that read was walking.
func StartOver[T any](ctx context.Context, store *Store, revision int64, read func(*Store) (T, error)) (result T, err error) {
	next := store
	err = etcdstore.RetryCompacted(func() (err error) {
		if next == nil {
			if next, err = store.At(ctx, revision); err != nil {
				return err
			}
		}
		result, err = read(next)
		next = nil
		return err
	})
	return result, err
}

// ErrNoRule means that no encryption configuration covers a value's resource, so no key was tried.
// That does not show its key to be lost: another API server, with a configuration of its own, may have written it.
var ErrNoRule = errors.New("it has no rule")

// LockedError is an encrypted value that could not be opened. It is opaque, which is not to say corrupt.
type LockedError struct {
	// Provider and KeyName come from the value's own prefix, as in "aescbc" and "key1".
	Provider, KeyName string
	// Cause is nil if there was no configuration to try.
	Cause error
}

func (e *LockedError) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("encrypted with %s key %q, and no encryption configuration was given", e.Provider, e.KeyName)
	}
	return fmt.Sprintf("encrypted with %s key %q, which the encryption configuration cannot open: %v", e.Provider, e.KeyName, e.Cause)
}

func (e *LockedError) Unwrap() error { return e.Cause }

var encryptedPrefix = []byte("k8s:enc:")

// EncryptedWith reads the prefix of an encrypted value. ok is false for any other value.
func EncryptedWith(stored []byte) (provider, keyName string, ok bool) {
	rest, ok := bytes.CutPrefix(stored, encryptedPrefix)
	if !ok {
		return "", "", false
	}
	if parts := bytes.SplitN(rest, []byte(":"), 4); len(parts) == 4 {
		return string(parts[0]), string(parts[2]), true
	}
	return "unknown", "", true
}

// Read decrypts a value if need be, and parses it. A value that stays encrypted gives a [*LockedError].
func (s *Store) Read(ctx context.Context, kv etcdstore.KeyValue) (Value, error) {
	provider, keyName, encrypted := EncryptedWith(kv.Value)
	if !encrypted {
		return ParseValue(kv.Value)
	}
	locked := &LockedError{Provider: provider, KeyName: keyName}
	if s.Cipher == nil {
		return Value{}, locked
	}
	ref, _ := s.Layout.Parse(kv.Key)
	plain, err := s.Cipher.Open(ctx, ref.Resource, kv.Key, kv.Value)
	if err != nil {
		locked.Cause = err
		return Value{}, locked
	}
	value, err := ParseValue(plain)
	if errors.Is(err, ErrUnknownEncoding) {
		// A wrong aescbc key can pass the padding check.
		locked.Cause = errors.New("it decrypts to noise, so it was probably encrypted with a different key of the same name")
		return Value{}, locked
	}
	return value, err
}

// Seal gives the bytes that the API server would store for a value at key.
func (s *Store) Seal(ctx context.Context, key string, value Value) ([]byte, error) {
	ref, isObject := s.Layout.Parse(key)
	if !isObject {
		return value.Bytes(), nil
	}
	if s.Cipher == nil {
		if err := s.refusePlaintext(ctx, ref.Resource); err != nil {
			return nil, fmt.Errorf("writing %s: %w", key, err)
		}
		return value.Bytes(), nil
	}
	var sealed []byte
	var err error
	if cipher, needsCluster := s.Cipher.(ClusterCipher); needsCluster {
		sealed, err = cipher.SealIn(ctx, s, ref.Resource, key, value.Bytes())
	} else {
		sealed, err = s.Cipher.Seal(ctx, ref.Resource, key, value.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("encrypting %s: %w", key, err)
	}
	return sealed, nil
}

// Catalog lists the built-in resources, those that CRDs define, and any others that have keys.
func (s *Store) Catalog(ctx context.Context) (*Catalog, error) {
	catalog := NewCatalog(s.Layout)
	err := s.Walk(ctx, etcdstore.Prefix(s.Layout.Dirs(Definitions, "")[0]), func(kv etcdstore.KeyValue) error {
		// The resource of an unreadable CRD is still found below, by its keys.
		if value, err := s.Read(ctx, kv); err == nil {
			if definition, err := value.Definition(); err == nil {
				catalog.Add(definition.Type())
			}
		}
		return nil
	})
	var samples []string
	for _, prefix := range s.Layout.prefixes {
		err = errors.Join(err, skipScan(ctx, s, etcdstore.Prefix(prefix+"/"), func(key string) string {
			ref, ok := s.Layout.Parse(key)
			if !ok {
				return ""
			}
			if catalog.Type(ref.Resource) == nil {
				samples = append(samples, key)
			} else {
				catalog.AddSeen(ref, "", "")
			}
			return Dir(key, ref)
		}))
	}
	if err != nil {
		return nil, err
	}
	for _, key := range samples {
		kv, err := s.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		ref, _ := s.Layout.Parse(key)
		value, _ := s.Read(ctx, *kv) // an unreadable sample leaves the kind empty
		catalog.AddSeen(ref, value.APIVersion, value.Kind)
	}
	return catalog, nil
}
