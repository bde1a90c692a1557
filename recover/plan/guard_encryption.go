package plan

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardEncryption keeps a restore from writing a value that the API server could not decrypt: a single one keeps the API server
// from becoming ready. It reports whether the value may still be restored.
func (s *restoring) guardEncryption(old *cluster.Object, key string) bool {
	switch locked := old.Lock(); {
	case locked != nil && locked.Cause != nil:
		if s.addSkipObjection(Unverifiable, key, "%s is %v. Add its old key to the configuration; accepting skips it", s.Name(key), locked) {
			s.skip(key, "the encryption configuration cannot open it")
		}
		return false
	case locked != nil && !s.keyInUse(old.Resource, locked):
		s.addObjection(Unverifiable, key, "%s is encrypted with the %s key %q, which no other value of its resource uses now, so the API server may have lost it. Give --encryption-config",
			s.Name(key), locked.Provider, locked.KeyName)
	case locked != nil && (s.wanted[old] == named || (old.Resource != registry.Secrets && old.Resource != registry.ConfigMaps)):
		s.addObjection(Unverifiable, key, "the owners and deletion state of %s cannot be checked: it is %v", s.Name(key), locked)
	case locked != nil:
		s.say("Encrypted %s return as they are, unread: their owners and deletion state are not checked.", old.Resource)
	case s.Store.Cipher == nil && len(s.keysInUse(old.Resource)) > 0:
		s.addObjection(Unverifiable, key, "%s is not encrypted, but the cluster now encrypts %s. Give --encryption-config", s.Name(key), old.Resource)
	}
	return true
}

type encryptionKey struct{ provider, name string }

func (s *restoring) keyInUse(resource registry.Resource, locked *registry.LockedError) bool {
	return s.keysInUse(resource)[encryptionKey{locked.Provider, locked.KeyName}]
}

func (s *restoring) keysInUse(resource registry.Resource) map[encryptionKey]bool {
	if s.keys[resource] == nil {
		s.keys[resource] = map[encryptionKey]bool{}
		for _, o := range s.All(resource) {
			if locked := o.Lock(); locked != nil {
				s.keys[resource][encryptionKey{locked.Provider, locked.KeyName}] = true
			}
		}
	}
	return s.keys[resource]
}
