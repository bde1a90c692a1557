// Package atrest opens and seals values as a Kubernetes API server does under encryption at rest.
//
// [Load] reads the API server's own configuration files into a [Keyring]. The cryptography is
// k8s.io/apiserver's. Its loader is not used, because that dials every KMS plugin at once.
// No error from this package holds a key or a decrypted byte.
package atrest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Keyring is one or more encryption configurations. It implements [registry.Cipher].
type Keyring struct {
	configs []*config
}

// Load reads configuration files, YAML or JSON. It dials nothing.
func Load(paths ...string) (*Keyring, error) {
	ring := &Keyring{}
	for _, path := range paths {
		c, err := loadConfig(path)
		if err != nil {
			return nil, fmt.Errorf("encryption configuration %s: %w", path, err)
		}
		ring.configs = append(ring.configs, c)
	}
	return ring, nil
}

// OfAnotherMachine reads a configuration whose KMS plugins cannot be reached, so that their values stay locked.
func OfAnotherMachine(name string, content []byte) (*Keyring, error) {
	c, err := parseConfig(&config{path: name, elsewhere: true}, content)
	if err != nil {
		return nil, fmt.Errorf("encryption configuration %s: %w", name, err)
	}
	return &Keyring{configs: []*config{c}}, nil
}

// Warnings name the parts of the files that were ignored.
func (r *Keyring) Warnings() []string {
	var warnings []string
	for _, c := range r.configs {
		for _, warning := range c.warnings {
			warnings = append(warnings, c.path+": "+warning)
		}
	}
	return warnings
}

// Close closes the connections to KMS plugins.
func (r *Keyring) Close() error {
	var err error
	for _, c := range r.configs {
		for _, plugin := range c.plugins {
			err = errors.Join(err, plugin.close())
		}
	}
	return err
}

var errNoKey = errors.New("it has no such key")

// Open decrypts a value with any of the files.
func (r *Keyring) Open(ctx context.Context, resource registry.Resource, key string, stored []byte) ([]byte, error) {
	var entries []entry
	for _, c := range r.configs {
		entries = append(entries, c.entriesFor(resource)...)
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w for %s", registry.ErrNoRule, nameOf(resource))
	}
	return open(ctx, entries, key, stored)
}

// Seal encrypts with the first file that has a rule for the resource. To write to a cluster, use [Keyring.ForCluster].
func (r *Keyring) Seal(ctx context.Context, resource registry.Resource, key string, plain []byte) ([]byte, error) {
	for _, c := range r.configs {
		if entries := c.entriesFor(resource); len(entries) > 0 {
			return seal(ctx, entries, key, plain)
		}
	}
	return plain, nil
}

func nameOf(resource registry.Resource) string {
	if resource == "" {
		return "keys that are no API objects"
	}
	return string(resource)
}

// entry is one key of one provider. The identity provider is the zero entry.
type entry struct {
	prefix      []byte
	transformer value.Transformer
	// unauthenticated means that a wrong key can give noise instead of an error.
	unauthenticated bool
}

func (e entry) isIdentity() bool { return e.transformer == nil }

func open(ctx context.Context, entries []entry, key string, stored []byte) ([]byte, error) {
	failure := errNoKey
	// Two keys may share a name, so a failure does not end the search.
	for _, e := range entries {
		body, matches := bytes.CutPrefix(stored, e.prefix)
		if !matches || e.isIdentity() {
			continue
		}
		plain, _, err := e.transformer.TransformFromStorage(ctx, body, value.DefaultContext(key))
		switch {
		case err != nil:
			failure = err
		case e.unauthenticated && isNoise(plain):
			failure = errWrongKey
		default:
			return plain, nil
		}
	}
	return nil, failure
}

// isNoise is true unless plain starts as protobuf, JSON or CBOR from an API server does.
func isNoise(plain []byte) bool {
	return !slices.ContainsFunc([]string{"k8s\x00", `{"`, "\xd9\xd9\xf7"}, func(start string) bool {
		return bytes.HasPrefix(plain, []byte(start))
	})
}

func seal(ctx context.Context, entries []entry, key string, plain []byte) ([]byte, error) {
	if len(entries) == 0 || entries[0].isIdentity() {
		return plain, nil
	}
	body, err := entries[0].transformer.TransformToStorage(ctx, plain, value.DefaultContext(key))
	if err != nil {
		return nil, err
	}
	return slices.Concat(entries[0].prefix, body), nil
}
