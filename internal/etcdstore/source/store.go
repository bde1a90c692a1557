package source

import (
	"context"
	"errors"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
)

// decoding is what it takes to understand a cluster's keys and values. Sources share it through [Config.Beside].
type decoding struct {
	// prefixes were given, and nodePrefixes discovered.
	prefixes, nodePrefixes []string
	// keyring gives nil if there is no encryption configuration. The files are read when first needed.
	keyring func() (*atrest.Keyring, error)
}

func (s *Source) newDecoding() *decoding {
	if s.config.Beside != nil {
		return s.config.Beside.decoding
	}
	r := &decoding{prefixes: s.config.Prefixes, keyring: sync.OnceValues(s.loadKeyring)}
	if s.Node != nil {
		r.nodePrefixes = s.Node.Prefixes
	}
	return r
}

func (s *Source) loadKeyring() (*atrest.Keyring, error) {
	paths := s.config.EncryptionConfigs
	discovered := len(paths) == 0 && s.Node != nil && s.Node.EncryptionConfig != ""
	if discovered {
		paths = []string{s.Node.EncryptionConfig}
	}
	if len(paths) == 0 {
		return nil, nil
	}
	keyring, err := s.loadKeys(paths, discovered)
	if err != nil && discovered {
		// The lost or broken file may be the very incident that is being looked into, so this is not fatal.
		tell(s.config.Observer.Warning, "%v; encrypted values stay locked", err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.closeLater(keyring)
	for _, warning := range keyring.Warnings() {
		tell(s.config.Observer.Warning, "%s", warning)
	}
	return keyring, nil
}

func (s *Source) loadKeys(paths []string, discovered bool) (*atrest.Keyring, error) {
	if !discovered || s.machine == nil {
		return atrest.Load(paths...)
	}
	content, err := s.machine.ReadFile(paths[0])
	if err != nil {
		return nil, err
	}
	return atrest.OfAnotherMachine(paths[0], content)
}

func (s *Source) storeOf(ctx context.Context, data etcdstore.Source, revision int64) (*registry.Store, error) {
	keyring, err := s.decoding.keyring()
	if err != nil {
		return nil, err
	}
	options := registry.Options{Prefixes: s.decoding.prefixes, Revision: revision}
	if keyring != nil {
		options.Cipher = keyring.ForCluster()
	}
	store, err := registry.Open(ctx, data, options)
	// Detection comes first, as it also finds the prefixes of other API servers on the same etcd.
	if found := s.decoding.nodePrefixes; len(found) > 0 && len(options.Prefixes) == 0 &&
		(errors.Is(err, registry.ErrSeveralClusters) || (err == nil && s.Live != nil && !usesPrefix(store, found[0]))) {
		options.Prefixes = found
		return registry.Open(ctx, data, options)
	}
	return store, err
}

func usesPrefix(store *registry.Store, prefix string) bool {
	return store.Layout.Prefixes()[0] == registry.NewLayout(prefix).Prefixes()[0]
}
