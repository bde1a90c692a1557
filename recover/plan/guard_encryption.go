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
	case locked != nil && !s.keyIsStillHeld(old):
		s.objectToUnprovedKey(key, old)
	case locked != nil && (s.wanted[old] == named || (old.Resource != registry.Secrets && old.Resource != registry.ConfigMaps)):
		s.addObjection(Unverifiable, key, "the owners and deletion state of %s cannot be checked: it is %v", s.Name(key), locked)
	case locked != nil:
		s.say("Encrypted %s return as they are, unread: their owners and deletion state are not checked.", old.Resource)
	case s.Store.Cipher == nil && len(s.keysInUse(old.Resource)) > 0:
		s.addObjection(Unverifiable, key, "%s is not encrypted, but the cluster now encrypts %s. Give --encryption-config", s.Name(key), old.Resource)
	}
	return true
}

func (b *builder) objectToUnprovedKey(key string, old *cluster.Object) {
	b.addObjection(Unverifiable, key, "%s is encrypted with the %s key %q, and nothing shows that the API server still has that very key. "+
		"If it has not, writing this fails every list of %s. Give --encryption-config", b.Name(key), old.Lock().Provider, old.Lock().KeyName, old.Resource)
}

type encryptionKey struct{ provider, name string }

// keyIsStillHeld reports whether the key of a locked value has outlasted it. The name proves nothing, as a rotation may give it to
// a new key. What does is a value under that name which was there before this one was written, and has not been written since:
// while the API server reads that, the name means the key that it meant then.
func (s *restoring) keyIsStillHeld(old *cluster.Object) bool {
	if current := s.Find(old.Ref); current != nil && current.Is(cluster.Locked) && current.ModRevision == old.ModRevision {
		return true // it has never left
	}
	// A KMS provider keeps its name while the keys behind it come and go.
	if old.Lock().Provider == "kms" {
		return false
	}
	witness := s.OldestSealedLike(old)
	if witness == nil || witness.ModRevision > old.ModRevision {
		return false
	}
	then := s.From.Find(witness.Ref)
	return then != nil && then.ModRevision == witness.ModRevision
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
