package plan

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// guardForeignCiphertext makes sure that this cluster's API server can decrypt the values that come from another cluster. The name
// of an encryption key proves nothing, as many clusters call theirs key1.
func (c *restoreSet) guardForeignCiphertext(ctx context.Context) error {
	inUse := map[registry.Resource]encryptionKey{}
	for _, r := range c.sorted() {
		if locked := r.Lock(); locked != nil {
			delete(c.returning, r.Key)
			if c.addSkipObjection(Unverifiable, r.Key, "%s comes from another cluster, and is %v. Give both clusters' files with --encryption-config; accepting skips it", c.Name(r.Key), locked) {
				c.skip(r.Key, "nothing proves that this cluster's API server could open it")
			}
			continue
		}
		if r.Fault != nil || c.Store.Cipher == nil {
			continue
		}
		// Encrypting again picks the configuration that can decrypt this cluster's newest value of the resource.
		if err := c.rewrite(ctx, r, etcdstore.KeyValue{Key: r.Key, Value: r.value, Lease: r.Lease}); err != nil {
			return err
		}
		provider, name, encrypted := registry.EncryptedWith(r.value)
		if _, asked := inUse[r.Resource]; encrypted && !asked {
			lastWritten, err := c.Store.LastWritten(ctx, r.Resource)
			if err != nil {
				return err
			}
			var key encryptionKey
			if len(lastWritten) > 0 {
				key.provider, key.name, _ = registry.EncryptedWith(lastWritten[0].Value)
			}
			inUse[r.Resource] = key
		}
		if encrypted && inUse[r.Resource] != (encryptionKey{provider, name}) {
			c.addObjection(Unverifiable, r.Key, "%s would be encrypted with the %s key %q, and none of the %s here shows that this cluster has that key. "+
				"Create one with kubectl, and give this cluster's own file with --encryption-config too", c.Name(r.Key), provider, name, r.Resource)
		}
	}
	return nil
}
